/* activity.h: what only CUPTI's buffered records tell: static variables, and the driver's pools. */
#pragma once

void cua_activity_start(void);

/* Posts all that the records so far say. */
void cua_activity_flush(void);
