/*
 * unfilled.c
 *		Strings that look like a reference to a marker, but stay text.
 *
 * '${shop}' becomes a marker. '{shop}' and '@shop' cannot, since they are also an array and a JSON
 * key, and '{{ params.shop | upper }}' is more than a marker. But where a value is compared with
 * such a string, the marker was almost certainly meant, and the comparison would match no row.
 * The same goes for '%${shop}%', and for '{{ params.shop }}' where params has no such key.
 */
#include "postgres.h"

#include "miscadmin.h"
#include "nodes/nodeFuncs.h"
#include "tcop/utility.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"

#include "check/unfilled.h"
#include "markers/airflow.h"
#include "markers/foreign_references.h"

/* Other functions may well take such a string as text: a JSON key, a path or a format. */
#define CONVERSIONS "cast date lower upper initcap trim btrim to_date to_timestamp to_number"

static bool
is_comparison(const Tokens *tokens, int i)
{
	static const char *const operators[] = {"=", "<>", "!=", "<", "<=", ">", ">="};

	for (int n = 0; n < (int) lengthof(operators); n++)
	{
		if (token_is_symbol(tokens, i, operators[n]))
			return true;
	}
	return token_is_any_word(tokens, i, "like ilike between");
}

/* "opener" is the innermost bracket around the tokens from first to last, or -1. */
static bool
is_operand(const Tokens *tokens, int first, int last, int opener)
{
	if (token_is_symbol(tokens, first - 1, "(") || token_is_symbol(tokens, first - 1, "[") ||
		token_is_symbol(tokens, first - 1, ","))
		return token_is_word(tokens, opener - 1, "in") || is_comparison(tokens, last + 1) ||
			   (token_is_word(tokens, opener - 1, "array") &&
				token_is_any_word(tokens, opener - 3, "any all some"));

	/* In doc ->> '@type' = 'a', the operand is not the string. */
	return is_comparison(tokens, first - 1) ||
		   tokens_are_words(tokens, first - 2, "distinct from") ||
		   token_is_word(tokens, first - 3, "between") ||
		   (token_is_word(tokens, first - 1, "when") && token_is_word(tokens, last + 1, "then")) ||
		   (token_at(tokens, first - 1)->kind == TOKEN_WORD && is_comparison(tokens, last + 1));
}

/*
 * Is string i compared, as it is or converted? "openers" begins with -1, and then has the brackets
 * around the string, the innermost last.
 */
static bool
is_compared(const Tokens *tokens, int i, const List *openers)
{
	int depth = list_length(openers) - 1;
	int first = i;
	int last = i;

	while (!is_operand(tokens, first, last, list_nth_int(openers, depth)))
	{
		if (depth == 0 || list_nth_int(openers, depth) != first - 1 ||
			!token_is_any_word(tokens, first - 2, CONVERSIONS))
			return false;
		last = token_at(tokens, first - 1)->partner;
		first -= 2;
		depth--;
	}
	return true;
}

typedef struct ArraySearch
{
	const SqlText *sql;
	Bitmapset *offsets; /* in the statement's text */
} ArraySearch;

static bool
find_arrays(Node *node, ArraySearch *search)
{
	if (node == NULL)
		return false;
	if (IsA(node, Const) && exprLocation(node) >= 0 &&
		OidIsValid(get_base_element_type(exprType(node))))
		search->offsets = bms_add_member(search->offsets,
										 Max(0, sql_text_origin(search->sql, exprLocation(node))));
	if (IsA(node, Query))
		return query_tree_walker((Query *) node, find_arrays, search, 0);
	return expression_tree_walker(node, find_arrays, search);
}

/* Where the strings start that PostgreSQL has read as arrays. */
static Bitmapset *
array_literals(const AnalyzedStatement *analysis)
{
	ArraySearch search = {0};
	ListCell *cell;

	foreach (cell, analysis != NULL ? analysis->steps : NIL)
	{
		const AnalyzedStep *step = lfirst(cell);

		search.sql = step->sql;
		find_arrays((Node *) (step->query->commandType == CMD_UTILITY
								  ? UtilityContainsQuery(step->query->utilityStmt)
								  : step->query),
					&search);
	}
	return search.offsets;
}

static char *
object_to(const Statement *statement, int i, const Marker *marker, bool is_lenient)
{
	const char *string = token_at(statement->text->tokens, i)->value;
	char *message = psprintf("the string %s is text, not the value of :%s",
							 quote_literal_cstr(string), marker->name);

	/* The manual promises that a colon in a string is text. */
	if (is_lenient || !marker->from_params || string[0] == ':')
		return psprintf("%s; write the marker without quotes", message);
	ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg_internal("%s", message),
			errhint("Write :%s, or backfill_param('%s') where no marker is allowed. If the text "
					"is meant, split it in two and join the parts with ||.",
					marker->name, marker->name),
			statement_errposition(statement, i));
}

static char *
string_doubt(const Statement *statement, int i, bool compared, bool is_lenient)
{
	const MarkerNames *names = markers_names(statement->text->set);
	const char *string = token_at(statement->text->tokens, i)->value;
	ForeignReference reference = foreign_reference_read(names, string);
	const Marker *within;
	Reference airflow;

	/* One that is certain is still here only if the command takes no markers. */
	if (reference.is_certain || (compared && reference.marker != NULL))
		return object_to(statement, i, reference.marker, is_lenient);
	if (airflow_find_within(string, &airflow))
		return psprintf(
			"Airflow's %s stays text inside a longer string or an expression; write :%s "
			"outside the quotes, and join strings with ||",
			airflow.name, airflow_nearest(airflow.name));
	if (reference.missing != NULL && (compared || foreign_reference_params_key(string) != NULL))
		return psprintf("the string %s is text, since params has no key \"%s\"",
						quote_literal_cstr(string), reference.missing);
	if (!compared)
		return NULL;
	within = foreign_reference_find_within(names, string);
	if (within == NULL)
		return NULL;
	return psprintf("a reference to :%s inside a longer string is text; join the parts with ||, as "
					"in '%%' || :%s",
					within->name, within->name);
}

/*
 * Without such a key, {{ params.day }} is the built-in :day. Stored SQL may rely on that, but one
 * who comes from Airflow has more likely forgotten the key.
 */
static char *
fallback_doubt(const MarkedText *text, const Token *token)
{
	const MarkerUse *use = markers_use_at(text, token->start);
	const Marker *marker = use != NULL ? markers_get(text->set, use->number) : NULL;

	if (marker == NULL || marker->from_params || marker->builtin == BUILTIN_NONE ||
		strstr(markers_spelling(text, use), "params") == NULL)
		return NULL;
	return psprintf("params has no key \"%1$s\", so %2$s is the built-in marker; add the key, or "
					"write :%1$s",
					marker->name, markers_spelling(text, use));
}

char *
unfilled_doubt(const Statement *statement, const AnalyzedStatement *analysis, bool is_lenient)
{
	const Tokens *tokens = statement->text->tokens;
	const Bitmapset *arrays = array_literals(analysis);
	List *openers = list_make1_int(-1);

	for (int i = statement->range.first; i < statement->range.end; i++)
	{
		const Token *token = token_at(tokens, i);
		char *doubt = NULL;

		CHECK_FOR_INTERRUPTS();
		if (token->partner >= 0)
			openers = token->partner > i ? lappend_int(openers, i) : list_delete_last(openers);
		if (token->kind == TOKEN_PARAM)
			doubt = fallback_doubt(statement->text, token);
		else if (token->kind == TOKEN_STRING && !bms_is_member(token->start, arrays))
			doubt = string_doubt(statement, i, is_compared(tokens, i, openers), is_lenient);
		if (doubt != NULL)
			return doubt;
	}
	return NULL;
}
