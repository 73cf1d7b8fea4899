/*
 * marked_places.c
 *		From a place in SQL whose markers were replaced, back to the text that the user wrote.
 */
#include "postgres.h"

#include "catalog/pg_type.h"

#include "markers/foreign_syntax.h"

int
markers_first_use(const MarkedText *text, int offset)
{
	int low = 0;
	int high = text->use_count;

	while (low < high)
	{
		int middle = low + (high - low) / 2;

		if (text->uses[middle].end <= offset)
			low = middle + 1;
		else
			high = middle;
	}
	return low;
}

const MarkerUse *
markers_use_at(const MarkedText *text, int offset)
{
	int i = markers_first_use(text, offset);

	return i < text->use_count && text->uses[i].start <= offset ? &text->uses[i] : NULL;
}

bool
markers_need_analysis_per_run(const MarkedText *text, int start, int end)
{
	for (int i = markers_first_use(text, start); i < text->use_count && text->uses[i].start < end;
		 i++)
	{
		const Marker *marker = markers_get(text->set, text->uses[i].number);

		if (marker->type == UNKNOWNOID &&
			(marker->builtin != BUILTIN_NONE || marker->field != FIELD_NONE))
			return true;
	}
	return false;
}

int
markers_source_offset(const MarkedText *text, int offset)
{
	const MarkerUse *use = markers_use_at(text, offset);
	int before = markers_first_use(text, offset) - 1;

	if (use != NULL)
		return use->source_start;
	if (before >= 0)
		offset += text->uses[before].source_end - text->uses[before].end;
	return Min(offset, (int) strlen(text->source));
}

int
markers_errposition(const MarkedText *text, int offset)
{
	return errposition_in(text->source, markers_source_offset(text, offset));
}

char *
markers_spelling(const MarkedText *text, const MarkerUse *use)
{
	return pnstrdup(text->source + use->source_start, use->source_end - use->source_start);
}

/* IN, or a type as in INTERVAL :n DAY, if the marker follows one of those; otherwise NULL. */
static const char *
word_before(const MarkedText *text, const MarkerUse *use)
{
	const Tokens *tokens = text->tokens;
	int i = 0;

	/* While markers are being replaced there are none, and the command is what takes no marker. */
	if (tokens == NULL)
		return NULL;
	while (i < tokens->count && token_at(tokens, i)->start < use->start)
		i++;
	if (token_is_symbol(tokens, i - 1, "(") && token_is_word(tokens, i - 2, "interval"))
		return "interval";
	if (tokens_are_words(tokens, i - 3, "with time zone"))
		return "timestamptz";
	if (tokens_are_words(tokens, i - 3, "without time zone"))
		return "timestamp";
	return token_is_any_word(tokens, i - 1, "in interval date time timestamp timestamptz")
			   ? token_at(tokens, i - 1)->value
			   : NULL;
}

static int
errmsg_misplaced(const MarkedText *text, const MarkerUse *use)
{
	const char *word = word_before(text, use);
	const char *spelling = markers_spelling(text, use);

	errcode(ERRCODE_SYNTAX_ERROR);
	errdetail("A marker is a bound parameter, and PostgreSQL takes no parameter in this place.");
	if (word == NULL)
		errhint("To build a name or a command from a value, use backfill_param() and EXECUTE in a "
				"DO block.");
	else if (strcmp(word, "in") == 0)
		errhint("A marker is one value. For a list, write = ANY (%s) and pass an array, as in "
				"\"{7,8}\".",
				spelling);
	else if (strcmp(word, "interval") == 0)
		errhint("Only a string can follow INTERVAL. Multiply, as in %s * INTERVAL '1 day', or "
				"write CAST(%s AS interval).",
				spelling, spelling);
	else
		errhint("Only a string can follow the name of a type. Write CAST(%s AS %s).", spelling,
				word);
	return errmsg("marker %s is not allowed here", spelling);
}

void
markers_refuse_place(const MarkedText *text, const MarkerUse *use)
{
	ereport(ERROR, (errmsg_misplaced(text, use), errposition_in(text->source, use->source_start)));
}

static void
reposition_error(void *arg)
{
	const MarkedErrorContext *context = arg;
	int offset = position_of_error(context->sql);
	const MarkerUse *use;

	if (offset < 0)
		return;
	if (context->map != NULL)
		offset = context->map(context->map_arg, offset);

	/* The server's own message would name a $n that the user never wrote. */
	use = markers_use_at(context->text, offset);
	if (use != NULL &&
		(geterrcode() == ERRCODE_UNDEFINED_PARAMETER || position_error_is_from_grammar()))
		errmsg_misplaced(context->text, use);
	markers_errposition(context->text, offset);
	if (use == NULL)
		foreign_syntax_explain(context->text, offset, position_error_is_from_grammar());
}

void
markers_push_error_context(MarkedErrorContext *context, const MarkedText *text, const char *sql,
						   OffsetMap map, const void *map_arg)
{
	*context = (MarkedErrorContext){.callback = {error_context_stack, reposition_error, context},
									.text = text,
									.sql = sql,
									.map = map,
									.map_arg = map_arg};
	error_context_stack = &context->callback;
}

void
markers_pop_error_context(const MarkedErrorContext *context)
{
	error_context_stack = context->callback.previous;
}
