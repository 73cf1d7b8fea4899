/*
 * page.c
 *		Makes an HTML page from its template and its JSON.
 *
 * The Makefile joins each template: shell.html, with the style, markup and scripts first of shared/
 * and then of the page's own directory. Scripts go in the order of their names and become one
 * script, in which each uses only those before it.
 *
 * Users' text enters the page in that JSON alone, and the scripts show it only as text nodes.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "miscadmin.h"

#include "character.h"
#include "report/page.h"

#define REPLACEMENT_CHARACTER 0xFFFD

#define DATA_SLOT "@data@"

static const char backfill_template[] = {
#include "report/backfill.html.inc"
};
static const char overview_template[] = {
#include "report/overview.html.inc"
};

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

static char *
fill_template(const char *template, const char *json)
{
	const char *slot = strstr(template, DATA_SLOT);

	if (slot == NULL)
		elog(ERROR, "the page's template has no %s", DATA_SLOT);
	return psprintf("%.*s%s%s", (int) (slot - template), template, page_escape_json(json),
					slot + strlen(DATA_SLOT));
}

char *
page_of_backfill(const char *json)
{
	return fill_template(backfill_template, json);
}

char *
page_of_overview(const char *json)
{
	return fill_template(overview_template, json);
}
