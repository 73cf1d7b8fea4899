/*
 * page.c
 *		Puts the HTML report together from the files beside this one and a backfill's JSON.
 *
 * Users' text enters the page in that JSON alone, and the scripts show it only as text nodes.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "miscadmin.h"

#include "character.h"
#include "report/page.h"

#define REPLACEMENT_CHARACTER 0xFFFD

static const char page_html[] = {
#include "report/page.html.inc"
};
static const char page_css[] = {
#include "report/page.css.inc"
};
static const char format_js[] = {
#include "report/format.js.inc"
};
static const char elements_js[] = {
#include "report/elements.js.inc"
};
static const char model_js[] = {
#include "report/model.js.inc"
};
static const char overview_js[] = {
#include "report/overview.js.inc"
};
static const char plot_js[] = {
#include "report/plot.js.inc"
};
static const char timeline_js[] = {
#include "report/timeline.js.inc"
};
static const char charts_js[] = {
#include "report/charts.js.inc"
};
static const char run_js[] = {
#include "report/run.js.inc"
};
static const char table_js[] = {
#include "report/table.js.inc"
};
static const char page_js[] = {
#include "report/page.js.inc"
};

/* They become one script, in which each uses only those before it. */
static const char *const scripts[] = {format_js,   elements_js, model_js, overview_js, plot_js,
									  timeline_js, charts_js,   run_js,   table_js,    page_js};

static void
append_escape(StringInfo out, pg_wchar code)
{
	if (code <= 0xFFFF)
		appendStringInfo(out, "\\u%04x", code);
	else
		appendStringInfo(out, "\\u%04x\\u%04x", 0xD800 + ((code - 0x10000) >> 10),
						 0xDC00 + (code & 0x3FF));
}

/*
 * The same JSON without "<", which could end its script element, and in ASCII, so that the saved
 * page is right whatever the client's encoding.
 */
char *
page_escape_json(const char *json)
{
	const char *at =
		text_encoding() == PG_UTF8 ? json : pg_server_to_any(json, (int) strlen(json), PG_UTF8);
	StringInfoData out;

	initStringInfo(&out);
	while (*at != '\0')
	{
		int length = 1;

		CHECK_FOR_INTERRUPTS();
		if (*at != '<' && !IS_HIGHBIT_SET(*at))
			appendStringInfoCharMacro(&out, *at);
		else if ((length = character_length(PG_UTF8, at)) > 0)
			append_escape(&out, utf8_to_unicode((const unsigned char *) at));
		else
			append_escape(&out, REPLACEMENT_CHARACTER);
		at += Max(length, 1);
	}
	return out.data;
}

/* Copy the template up to a slot, and return what follows the slot. */
static const char *
copy_until(StringInfo page, const char *template, const char *slot)
{
	const char *found = strstr(template, slot);

	if (found == NULL)
		elog(ERROR, "page.html has no slot %s", slot);
	appendBinaryStringInfo(page, template, (int) (found - template));
	return found + strlen(slot);
}

char *
page_assemble(const char *json)
{
	const char *rest = page_html;
	StringInfoData page;

	initStringInfo(&page);
	rest = copy_until(&page, rest, "@style@");
	appendStringInfoString(&page, page_css);
	rest = copy_until(&page, rest, "@data@");
	appendStringInfoString(&page, page_escape_json(json));
	rest = copy_until(&page, rest, "@scripts@");
	for (size_t i = 0; i < lengthof(scripts); i++)
		appendStringInfoString(&page, scripts[i]);
	appendStringInfoString(&page, rest);
	return page.data;
}
