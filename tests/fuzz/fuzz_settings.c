/* The canonical form of any string parses without an error, and is its own canonical form. */
#include "config/config.h"
#include "fuzz.h"

static void hear(void *user, bool is_error, const char *message)
{
    *(size_t *)user += is_error && *message;
}

int LLVMFuzzerTestOneInput(const char *data, size_t bytes)
{
    char *string = strndup(data, bytes);
    cua_config config;
    cua_text first = {0}, second = {0};
    size_t errors = 0;

    bool good = cua_config_parse(&config, string, hear, &errors);
    require(good == !errors);
    cua_config_canonical(&config, &first);
    require(cua_config_parse(&config, cua_text_string(&first), NULL, NULL));
    cua_config_canonical(&config, &second);
    require(!strcmp(cua_text_string(&first), cua_text_string(&second)));

    cua_text_destroy(&first);
    cua_text_destroy(&second);
    free(string);
    return 0;
}
