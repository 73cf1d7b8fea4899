/*
 * wrap.c
 *		Fits text to a terminal.
 *
 * Names and error messages can hold anything.  Widths are the ones that psql goes by, and nothing
 * that could move the cursor or turn the line around gets through.
 */
#include "postgres.h"

#include "lib/stringinfo.h"
#include "miscadmin.h"

#include "character.h"
#include "report/wrap.h"

/* psql adds a column on either side. */
#define LINE_WIDTH 78

#define LONGEST_LABEL 60
#define ELLIPSIS "..."

/* Separators of lines and paragraphs, and the controls of the writing direction. */
static bool
rearranges_text(pg_wchar code)
{
	return (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

static bool
is_printable(const char *at)
{
	int encoding = text_encoding();

	if (character_length(encoding, at) == 0 || pg_encoding_dsplen(encoding, at) < 0)
		return false;
	if (encoding == PG_UTF8)
		return !rearranges_text(utf8_to_unicode((const unsigned char *) at));
	return encoding < PG_LATIN1 || encoding > PG_LATIN10 || (*at & 0xE0) != 0x80;
}

/* The text with each stretch of white space as one space, and "?" for what cannot be printed. */
static char *
make_printable(const char *at)
{
	StringInfoData clean;

	initStringInfo(&clean);
	while (*at != '\0')
	{
		size_t spaces = strspn(at, " \t\n\r\f\v");
		int length = Max(character_length(text_encoding(), at), 1);

		CHECK_FOR_INTERRUPTS();
		if (spaces > 0)
		{
			at += spaces;
			if (clean.len > 0 && *at != '\0')
				appendStringInfoChar(&clean, ' ');
			continue;
		}
		if (is_printable(at))
			appendBinaryStringInfo(&clean, at, length);
		else
			appendStringInfoChar(&clean, '?');
		at += length;
	}
	return clean.data;
}

/* How many bytes of printable text fit in so many columns, ending with a word if possible. */
static int
fitting_length(const char *line, int columns)
{
	int word_end = 0;
	int length = 0;
	int used = 0;

	while (line[length] != '\0')
	{
		/* Rather cut a long word than leave most of the line empty for it. */
		if (line[length] == ' ' && used >= columns / 2)
			word_end = length;
		used += pg_encoding_dsplen(text_encoding(), line + length);
		if (used > columns)
			return word_end > 0 ? word_end : length;
		length += character_length(text_encoding(), line + length);
	}
	return length;
}

/*
 * The body as C strings: the first after the label, which is ASCII, and the others indented as
 * far.  If it needs more than max_lines, the last one ends with an ellipsis.
 */
List *
wrap_text(const char *label, const char *body, int max_lines)
{
	int indent = (int) strnlen(label, LONGEST_LABEL);
	const char *rest = make_printable(body);
	List *lines = NIL;

	for (int n = 1; n <= max_lines && *rest != '\0'; n++)
	{
		int length = fitting_length(rest, LINE_WIDTH - indent);
		bool cut = n == max_lines && rest[length] != '\0';
		char *margin = n == 1 ? pnstrdup(label, indent) : psprintf("%*s", indent, "");

		if (cut)
			length = fitting_length(rest, LINE_WIDTH - indent - (int) strlen(ELLIPSIS));
		lines = lappend(lines, psprintf("%s%.*s%s", margin, length, rest, cut ? ELLIPSIS : ""));
		rest += length + (rest[length] == ' ');
	}
	return lines;
}
