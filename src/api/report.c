/*
 * report.c
 *		The private SQL functions that prepare text for people to read, mostly in the reports.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "fmgr.h"
#include "utils/array.h"
#include "utils/builtins.h"
#include "utils/timestamp.h"

#include "api/arguments.h"
#include "clip.h"
#include "report/page.h"
#include "report/wrap.h"
#include "split/calendar/describe.h"

PG_FUNCTION_INFO_V1(backfill_clip);
PG_FUNCTION_INFO_V1(backfill_report_ranges);
PG_FUNCTION_INFO_V1(backfill_report_wrap);
PG_FUNCTION_INFO_V1(backfill_report_bytes);
PG_FUNCTION_INFO_V1(backfill_report_page);
PG_FUNCTION_INFO_V1(backfill_overview_page);

Datum
backfill_clip(PG_FUNCTION_ARGS)
{
	const text *body = PG_GETARG_TEXT_PP(0);
	const char *bytes = VARDATA_ANY(body);

	PG_RETURN_TEXT_P(cstring_to_text_with_len(
		bytes, clip_characters(bytes, (int) VARSIZE_ANY_EXHDR(body), PG_GETARG_INT32(1))));
}

Datum
backfill_report_ranges(PG_FUNCTION_ARGS)
{
	SpanSet ranges = span_set_from_multirange(PG_GETARG_MULTIRANGE_P(0));

	PG_RETURN_TEXT_P(
		cstring_to_text(describe_ranges(&ranges, zone_lookup(text_argument(fcinfo, 1)))));
}

Datum
backfill_report_wrap(PG_FUNCTION_ARGS)
{
	List *lines = wrap_text(text_argument(fcinfo, 0), text_argument(fcinfo, 1), PG_GETARG_INT32(2));
	ArrayBuildState *array = initArrayResult(TEXTOID, CurrentMemoryContext, false);
	ListCell *line;

	foreach (line, lines)
		accumArrayResult(array, CStringGetTextDatum(lfirst(line)), false, TEXTOID,
						 CurrentMemoryContext);
	PG_RETURN_DATUM(makeArrayResult(array, CurrentMemoryContext));
}

Datum
backfill_report_bytes(PG_FUNCTION_ARGS)
{
	PG_RETURN_INT32((int32) strlen(page_escape_json(text_argument(fcinfo, 0))));
}

Datum
backfill_report_page(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(page_of_backfill(text_argument(fcinfo, 0))));
}

Datum
backfill_overview_page(PG_FUNCTION_ARGS)
{
	PG_RETURN_TEXT_P(cstring_to_text(page_of_overview(text_argument(fcinfo, 0))));
}
