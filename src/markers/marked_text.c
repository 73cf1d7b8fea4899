/*
 * marked_text.c
 *		Finding the markers in SQL text and replacing them with $n.
 */
#include "postgres.h"

#include "catalog/pg_type.h"
#include "common/keywords.h"
#include "lib/stringinfo.h"
#include "miscadmin.h"

#include "markers/airflow.h"
#include "markers/builtins.h"
#include "markers/fields.h"
#include "markers/foreign_references.h"
#include "markers/foreign_syntax.h"

/* The keywords that may stand before a string as its type. Other type names are not keywords. */
#define TYPE_KEYWORDS                                                                              \
	"bigint bit boolean char character dec decimal float int integer interval json name nchar "    \
	"numeric precision real smallint text time timestamp varchar varying"
#define INTERVAL_FIELDS "year month day hour minute second"

/* The reserved words that are, or end, a value. */
#define VALUE_KEYWORDS                                                                             \
	"end null true false current_date current_time current_timestamp localtime localtimestamp "    \
	"current_user current_role session_user user"

typedef struct Replacer
{
	MarkedText *text;
	const Tokens *tokens; /* of the user's text */
	const MarkerNames *names;
	MarkerScope scope;
	StringInfoData sql;
	int copied;         /* how much of the user's text has been dealt with */
	int *opener;        /* for each depth, the bracket last opened there */
	bool after_value;   /* the token before ends a value */
	bool takes_markers; /* the statement at hand does */
	bool is_query;      /* and any of its strings could be one, unlike those of SET or COMMENT */
} Replacer;

/* Tokens [first, end) that make one marker. */
typedef struct Found
{
	int first;
	int end;
	const Marker *marker;
	bool as_literal;
	const char *type;      /* of a typed literal */
	const char *read_as;   /* the type that a filter gives the literal, before any other */
	const char *qualifier; /* of :in_batch(alias), with its dot */
} Found;

static int
errposition_at(const Replacer *replacer, int i)
{
	return errposition_in(replacer->text->source, token_at(replacer->tokens, i)->start);
}

static bool
is_word_character(char c)
{
	return isalnum((unsigned char) c) || c == '_' || c == '$' || IS_HIGHBIT_SET(c);
}

static const Marker *
look_up(const Replacer *replacer, int i, const Reference *reference)
{
	const char *name = reference->name;
	const Marker *marker = marker_names_resolve(replacer->names, reference);
	MarkerScope needed;

	if (marker == NULL)
		ereport(ERROR, (errmsg_unknown_marker(replacer->names, name, replacer->scope),
						errposition_at(replacer, i)));
	needed = builtin_scope(marker->builtin);
	if (needed > replacer->scope)
		ereport(ERROR, (errcode(ERRCODE_UNDEFINED_PARAMETER),
						errmsg("marker \":%s\" has no value here", name),
						needed == MARKER_SCOPE_CHECK
							? errdetail("Row counts can be used only in checks.")
							: errdetail("This query does not belong to any one run."),
						errposition_at(replacer, i)));
	return marker;
}

/*
 * SQL has two uses of its own for a single colon, and both follow a value: a[lo:hi] and
 * JSON_OBJECT(key:value). The lower bound may be left out, so a[:n] is a slice unless n is known.
 */
static bool
colon_belongs_to_sql(const Replacer *replacer, int i)
{
	const Tokens *tokens = replacer->tokens;
	int depth = token_at(tokens, i)->depth;
	int opener = depth > 0 ? replacer->opener[depth - 1] : -1;

	if (!token_is_symbol(tokens, opener, "["))
		return replacer->after_value &&
			   token_is_any_word(tokens, opener - 1, "json_object json_objectagg");
	if (opener != i - 1)
		return replacer->after_value;
	return !token_is_word(tokens, opener - 1, "array") &&
		   marker_names_find(replacer->names, token_at(tokens, i + 1)->value, false) == NULL;
}

/* REPLACE WHERE :in_batch (SELECT ...) has no alias. */
static void
find_alias(const Tokens *tokens, Found *found)
{
	int name = found->end + 1;
	int end = name + (token_is_symbol(tokens, name + 1, ".") ? 3 : 1);

	if (!token_is_symbol(tokens, name - 1, "(") || !token_is_name(tokens, name) ||
		!token_is_name(tokens, end - 1) || !token_is_symbol(tokens, end, ")"))
		return;
	found->qualifier = psprintf("%s.", tokens_text(tokens, name, end));
	found->end = end + 1;
}

static bool
find_colon_marker(const Replacer *replacer, int i, Found *found)
{
	const Token *name = token_at(replacer->tokens, i + 1);

	if (name->kind != TOKEN_WORD || name->start != token_at(replacer->tokens, i)->end ||
		colon_belongs_to_sql(replacer, i))
		return false;
	found->marker = look_up(replacer, i, &(Reference){.name = name->value});
	found->end = i + 2;
	if (found->marker->field == FIELD_IN_BATCH)
		find_alias(replacer->tokens, found);
	return true;
}

static void
refuse_template(const Replacer *replacer, int i, const char *template)
{
	ForeignReference foreign = foreign_reference_read(replacer->names, template);
	const char *space = odd_space_find(template, (int) strlen(template));

	if (space != NULL)
		ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR), errmsg_odd_space(space),
						errposition_at(replacer, i)));
	ereport(ERROR, (errcode(ERRCODE_SYNTAX_ERROR),
					errmsg("template syntax \"%s\" is not supported", template),
					errdetail("A reference is one name in double braces, with no filter, "
							  "expression or statement."),
					foreign.is_certain ? errhint("Write :%s.", foreign.marker->name)
									   : errhint("Compute the value in SQL, as in :date - 1."),
					errposition_at(replacer, i)));
}

/* What to call the template that starts here: up to its closing braces, within one line. */
static char *
template_spelling(const char *text)
{
	size_t length = strcspn(text, "}\r\n");

	return pnstrdup(text, length + strspn(text + length, "}"));
}

/* In a string, {{ params.shop }} is read by find_foreign_reference, and may stay text. */
static bool
parse_params_reference(const char *text, Reference *reference)
{
	const char *spelling = template_spelling(text);

	*reference = (Reference){.name = foreign_reference_params_key(spelling),
							 .namespaced = true,
							 .length = (int) strlen(spelling)};
	return reference->name != NULL;
}

/* Outside quotes, SQL has no use for a brace. */
static void
find_bare_reference(const Replacer *replacer, int i, Found *found)
{
	int start = token_at(replacer->tokens, i)->start;
	const char *at = replacer->tokens->text + start;
	Reference reference;

	if (start > 0 && at[-1] == '$')
		refuse_template(replacer, i, template_spelling(at - 1));
	if (!(reference_parse(at, &reference) && reference.closed) &&
		!airflow_parse_filtered(replacer->names, at, &reference, &found->read_as) &&
		!parse_params_reference(at, &reference))
		refuse_template(replacer, i, template_spelling(at));
	found->marker = look_up(replacer, i, &reference);
	found->as_literal = found->read_as != NULL;
	if ((start > 0 && is_word_character(at[-1])) || is_word_character(at[reference.length]))
		markers_refuse_place(replacer->text, &(MarkerUse){.source_start = start,
														  .source_end = start + reference.length});
	while (token_at(replacer->tokens, found->end)->start < start + reference.length)
		found->end++;
}

/* If token i closes a type's modifiers, as in timestamp(3), the token before them; else i. */
static int
skip_modifiers_backwards(const Tokens *tokens, int i)
{
	int first = i - 1;

	if (!token_is_symbol(tokens, i, ")"))
		return i;
	while (token_at(tokens, first)->kind == TOKEN_NUMBER || token_is_symbol(tokens, first, ","))
		first--;
	return token_is_symbol(tokens, first, "(") ? first - 1 : i;
}

/* Where the type of the string at i starts, as in DATE '...', or i if it has none. */
static int
literal_type_start(const Tokens *tokens, int i)
{
	int at = i - 1;

	if (tokens_are_words(tokens, i - 2, "time zone") &&
		token_is_any_word(tokens, i - 3, "with without"))
		at = i - 4;
	at = skip_modifiers_backwards(tokens, at);
	if (!token_is_name(tokens, at) ||
		(token_at(tokens, at)->keyword >= 0 && !token_is_any_word(tokens, at, TYPE_KEYWORDS)))
		return i;
	if (token_is_any_word(tokens, at, "precision varying"))
		at--;
	while (token_is_symbol(tokens, at - 1, ".") && token_is_name(tokens, at - 2))
		at -= 2;
	return Max(at, 0);
}

/* Where the fields of INTERVAL '...' DAY TO SECOND (3) end, given the token after the string. */
static int
interval_fields_end(const Tokens *tokens, int i)
{
	if (!token_is_any_word(tokens, i, INTERVAL_FIELDS))
		return i;
	i += token_is_word(tokens, i + 1, "to") ? 3 : 1;
	if (token_is_word(tokens, i - 1, "second") && token_is_symbol(tokens, i, "(") &&
		token_is_symbol(tokens, i + 2, ")"))
		i += 3;
	return Min(i, tokens->count);
}

static void
find_literal_type(const Replacer *replacer, int i, Found *found)
{
	const Tokens *tokens = replacer->tokens;
	int first = literal_type_start(tokens, i);

	if (first == i || token_at(tokens, first)->start < replacer->copied)
		return;
	found->first = first;
	found->type = tokens_text(tokens, first, i);

	/* In a cast, though not before a literal, these mean one character. */
	if (first == i - 1 && token_is_any_word(tokens, first, "char character nchar"))
		found->type = "pg_catalog.bpchar";
	if (token_is_word(tokens, i - 1, "interval"))
		found->end = interval_fields_end(tokens, i + 1);
	if (found->end > i + 1)
		found->type = psprintf("%s %s", found->type, tokens_text(tokens, i + 1, found->end));
}

static void
refuse_reference_within(const Replacer *replacer, int i)
{
	const Token *token = token_at(replacer->tokens, i);
	const char *within = reference_find_within(replacer->names, token->value);
	Reference reference;

	if (within == NULL)
		return;
	if (!reference_is_whole(within, &reference))
		refuse_template(replacer, i, within);
	ereport(ERROR,
			(errcode(ERRCODE_SYNTAX_ERROR),
			 token->kind == TOKEN_STRING ? errmsg("reference %s is inside a longer string", within)
										 : errmsg("reference %s is inside a quoted name", within),
			 errdetail("Markers are bound parameters, never pasted text."),
			 token_is_word(replacer->tokens, i - 1, "interval")
				 ? errhint("Multiply an interval, as in :%s * INTERVAL '1 day'.", reference.name)
				 : errhint("Join strings with ||, as in 'day ' || :%s. In a DO block or a "
						   "function, call backfill_param('%s').",
						   reference.name, reference.name),
			 errposition_at(replacer, i)));
}

/*
 * A string such as '${shop}'. Stored SQL may have one where no marker can stand, and must go on
 * running, so there it stays text. Validation objects to it (check/unfilled.c).
 */
static const Marker *
find_foreign_reference(const Replacer *replacer, int i)
{
	const Token *token = token_at(replacer->tokens, i);
	ForeignReference reference;

	if (token->kind != TOKEN_STRING || !replacer->is_query)
		return NULL;
	reference = foreign_reference_read(replacer->names, token->value);
	return reference.is_certain && builtin_scope(reference.marker->builtin) <= replacer->scope
			   ? reference.marker
			   : NULL;
}

/* Is the token a string that holds one reference and nothing else? */
static bool
parse_whole_string(const Replacer *replacer, int i, Reference *reference, const char **read_as)
{
	const Tokens *tokens = replacer->tokens;
	const char *string = token_at(tokens, i)->value;

	if (token_at(tokens, i)->kind != TOKEN_STRING)
		return false;
	if (airflow_parse_filtered(replacer->names, string, reference, read_as))
		return string[reference->length] == '\0';

	/* '{{a}}'::text[] is an array of one element. */
	return reference_is_whole(string, reference) &&
		   !(token_is_symbol(tokens, i + 1, "::") && token_is_symbol(tokens, i + 3, "[") &&
			 marker_names_find(replacer->names, reference->name, false) == NULL);
}

static bool
find_quoted_reference(const Replacer *replacer, int i, Found *found)
{
	Reference reference;

	if (parse_whole_string(replacer, i, &reference, &found->read_as))
		found->marker = look_up(replacer, i, &reference);
	else
	{
		refuse_reference_within(replacer, i);
		found->marker = find_foreign_reference(replacer, i);
	}
	if (found->marker == NULL)
		return false;
	found->as_literal = true;
	find_literal_type(replacer, i, found);
	return true;
}

static bool
find_marker(const Replacer *replacer, int i, Found *found)
{
	TokenKind kind = token_at(replacer->tokens, i)->kind;

	*found = (Found){.first = i, .end = i + 1, .qualifier = ""};
	if (kind == TOKEN_STRING || kind == TOKEN_QUOTED_NAME)
		return find_quoted_reference(replacer, i, found);
	if (token_is_symbol(replacer->tokens, i, ":"))
		return find_colon_marker(replacer, i, found);
	if (!token_is_symbol(replacer->tokens, i, "{"))
		return false;
	find_bare_reference(replacer, i, found);
	return true;
}

static void
copy_up_to(Replacer *replacer, int offset)
{
	appendBinaryStringInfo(&replacer->sql, replacer->tokens->text + replacer->copied,
						   offset - replacer->copied);
	replacer->copied = offset;
}

static const char *
cast_to(const char *value, const char *type)
{
	return type != NULL ? psprintf("CAST(%s AS %s)", value, type) : value;
}

static void
replace(Replacer *replacer, const Found *found)
{
	MarkedText *text = replacer->text;
	StringInfo sql = &replacer->sql;
	MarkerUse *use = &text->uses[text->use_count++];
	FieldKind field = found->marker->field;
	bool is_key = field != FIELD_NONE && field != FIELD_VALUE && !found->as_literal;

	use->source_start = token_at(replacer->tokens, found->first)->start;
	use->source_end = token_at(replacer->tokens, found->end - 1)->end;
	if (!replacer->takes_markers || (field == FIELD_IN_BATCH && found->as_literal))
		markers_refuse_place(text, use);
	if (!is_key)
		use->number = markers_number(text->set, found->marker, found->as_literal);

	/* Spaces keep LIMIT:n from becoming the one word LIMIT$1. */
	copy_up_to(replacer, use->source_start);
	if (sql->len > 0 && is_word_character(sql->data[sql->len - 1]))
		appendStringInfoChar(sql, ' ');
	use->start = sql->len;
	if (is_key)
		appendStringInfoString(sql,
							   field_sql(text->set, found->marker, found->qualifier, &use->number));
	else
		appendStringInfoString(
			sql, cast_to(cast_to(psprintf("$%d", use->number), found->read_as), found->type));
	if (is_word_character(text->source[use->source_end]))
		appendStringInfoChar(sql, ' ');
	use->end = sql->len;
	replacer->copied = use->source_end;
}

/* A keyword that could be a name is one, unless it follows a value, as in x AT TIME ZONE. */
static bool
ends_value(const Tokens *tokens, int i, bool after_value)
{
	const Token *token = token_at(tokens, i);

	if (token->kind == TOKEN_SYMBOL)
		return token_is_symbol(tokens, i, ")") || token_is_symbol(tokens, i, "]");
	if (token->keyword < 0 || token_is_symbol(tokens, i - 1, "."))
		return true;
	if (token->keyword == UNRESERVED_KEYWORD || token->keyword == COL_NAME_KEYWORD)
		return !after_value && !token_is_word(tokens, i, "between");
	return token_is_any_word(tokens, i, VALUE_KEYWORDS);
}

/* The grammar accepts $n in these commands, but only CREATE TABLE AS gives it a value. */
static bool
statement_takes_markers(const Tokens *tokens, int first, int end)
{
	int i = first + 1;

	if (!token_is_word(tokens, first, "create"))
		return !token_is_any_word(tokens, first, "alter copy execute prepare");
	while (token_is_any_word(tokens, i, "global local temp temporary unlogged"))
		i++;
	if (!token_is_word(tokens, i, "table"))
		return false;
	while (i < end && !(token_is_word(tokens, i, "as") && token_at(tokens, i)->depth == 0))
		i++;
	return i < end;
}

static void
replace_in_statement(Replacer *replacer, int first, int end)
{
	const Tokens *tokens = replacer->tokens;
	bool has_own_parameters =
		token_is_word(tokens, first, "prepare") || tokens_start_routine(tokens, first);

	replacer->takes_markers = statement_takes_markers(tokens, first, end);
	replacer->is_query =
		replacer->takes_markers &&
		(token_is_symbol(tokens, first, "(") ||
		 token_is_any_word(tokens, first,
						   "select values with insert update delete merge call create"));
	replacer->after_value = false;
	for (int i = first; i < end; i++)
	{
		const Token *token = token_at(tokens, i);
		Found found;

		CHECK_FOR_INTERRUPTS();
		if (token->kind == TOKEN_PARAM && !has_own_parameters)
			ereport(ERROR, (errcode(ERRCODE_UNDEFINED_PARAMETER),
							errmsg("there is no parameter %s", token->value),
							errhint("Use a marker such as :date, or define one in params."),
							errposition_at(replacer, i)));
		replacer->opener[token->depth] = i;
		if (find_marker(replacer, i, &found))
		{
			replace(replacer, &found);
			replacer->after_value = true;
			i = found.end - 1;
		}
		else
			replacer->after_value = ends_value(tokens, i, replacer->after_value);
	}
}

void
markers_check_length(size_t bytes)
{
	if (bytes > MAX_SQL_BYTES)
		ereport(ERROR, (errcode(ERRCODE_PROGRAM_LIMIT_EXCEEDED), errmsg("the SQL is too long"),
						errdetail("It has %zu bytes, and the limit is 1 MB for each asset.", bytes),
						errhint("Put data in a table, and long logic in functions.")));
}

MarkedText *
markers_replace(MarkerSet *set, const char *source, MarkerScope scope)
{
	MarkedText *text = palloc0(sizeof(MarkedText));
	Replacer replacer = {.text = text, .names = markers_names(set), .scope = scope};
	Tokens *tokens;

	markers_check_length(strlen(source));
	text->set = set;
	text->source = pstrdup(source);
	replacer.tokens = tokens = tokens_scan(text->source);
	text->uses = palloc(tokens->count * sizeof(MarkerUse));
	replacer.opener = palloc0((tokens->count + 1) * sizeof(int));
	initStringInfo(&replacer.sql);

	for (int first = 0, end = 0; first < tokens->count; first = end + 1)
	{
		end = tokens_statement_end(tokens, first);
		replace_in_statement(&replacer, first, end);
	}
	copy_up_to(&replacer, (int) strlen(source));
	pfree(replacer.opener);
	pfree(tokens->items);

	text->sql = replacer.sql.data;
	text->tokens = tokens_scan(text->sql);
	return text;
}
