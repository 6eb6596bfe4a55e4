/* survey.h: tells the monitor what the pools and the driver hold, for a snapshot. */
#pragma once

#include "monitor/monitor.h"

extern const cua_monitor_source cua_survey_source;
