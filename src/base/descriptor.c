#include "base/descriptor.h"

#include <errno.h>
#include <stdalign.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

typedef struct {
    uint64_t number;
    struct iovec data;
    struct msghdr header;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
} message;

static void prepare(message *out)
{
    *out = (message){.data = {&out->number, sizeof out->number},
                     .header = {.msg_iov = &out->data,
                                .msg_iovlen = 1,
                                .msg_control = out->control,
                                .msg_controllen = sizeof out->control}};
}

bool cua_descriptor_send(const cua_socket *link, int fd, uint64_t number)
{
    message out;
    prepare(&out);
    out.number = number;
    struct cmsghdr *rights = CMSG_FIRSTHDR(&out.header);
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    rights->cmsg_len = CMSG_LEN(sizeof fd);
    memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    return TEMP_FAILURE_RETRY(sendmsg(link->fd, &out.header, MSG_NOSIGNAL)) == sizeof number;
}

int cua_descriptor_receive(const cua_socket *link, uint64_t *number)
{
    message in;
    int fd = -1;
    prepare(&in);
    if (TEMP_FAILURE_RETRY(recvmsg(link->fd, &in.header, MSG_CMSG_CLOEXEC)) != sizeof *number)
        return -1;
    const struct cmsghdr *rights = CMSG_FIRSTHDR(&in.header);
    if (rights && rights->cmsg_type == SCM_RIGHTS)
        memcpy(&fd, CMSG_DATA(rights), sizeof fd);
    *number = in.number;
    return fd;
}
