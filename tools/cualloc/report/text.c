#include "cualloc/report/formats.h"
#include "report/report.h"

void cli_report_text(const cli_report *report, cua_text *out)
{
    cua_page page = {out, report->colour};
    if (report->ranks && report->ranks->count > 1)
        cli_ranks_print(report->ranks, &page);
    cua_report_text(report->snapshot, &(cua_report_style){.full = true, .colour = report->colour},
                    out);
    if (report->among_ranks)
        cli_changes_print(report->among_ranks, &page);
    if (report->baseline)
        cli_changes_print(report->baseline, &page);
}
