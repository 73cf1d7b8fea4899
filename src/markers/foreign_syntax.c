/*
 * foreign_syntax.c
 *		Naming the cause when PostgreSQL refuses another dialect's syntax, or an odd space.
 *
 * Nearly all of it can be sound SQL too: <=> is an operator of pgvector, @x is an absolute value,
 * the backtick may be part of an operator's name, and a no-break space of any name. So nothing is
 * refused here. An error that the server has raised gets other words, and keeps its SQLSTATE.
 */
#include "postgres.h"

#include "mb/pg_wchar.h"

#include "markers/airflow.h"
#include "markers/foreign_syntax.h"

#define LATIN_NO_BREAK_SPACE '\xA0'

/* What word processors, web pages and chat programs put in SQL that is copied from them. */
static const struct
{
	const char *utf8;
	const char *name;
} odd_spaces[] = {{"\xC2\xA0", "a no-break space (U+00A0)"},
				  {"\xE2\x80\x87", "a no-break space (U+2007)"},
				  {"\xE2\x80\xAF", "a narrow no-break space (U+202F)"},
				  {"\xEF\xBB\xBF", "a zero-width no-break space (U+FEFF)"},
				  {"\xE2\x80\x82", "an en space (U+2002)"},
				  {"\xE2\x80\x83", "an em space (U+2003)"},
				  {"\xE2\x80\x89", "a thin space (U+2009)"},
				  {"\xE2\x80\x8B", "a zero-width space (U+200B)"},
				  {"\xE3\x80\x80", "an ideographic space (U+3000)"}};

/* An error, and the statement that it is in. */
typedef struct Fault
{
	const MarkedText *text;
	const Tokens *tokens;
	int first; /* the statement's tokens, [first, end) */
	int end;
	int at; /* the one that the error points to */
	bool is_from_grammar;
	bool is_of_operator; /* no operator, or no single one, fits */
} Fault;

static const char *
odd_space_name(const char *at)
{
	int encoding = GetDatabaseEncoding();

	if (encoding != PG_UTF8 && encoding != PG_SQL_ASCII)
		return *at == LATIN_NO_BREAK_SPACE && pg_encoding_max_length(encoding) == 1 &&
					   encoding != PG_KOI8R && encoding != PG_KOI8U && encoding != PG_WIN866
				   ? odd_spaces[0].name
				   : NULL;
	for (size_t i = 0; i < lengthof(odd_spaces); i++)
	{
		if (strncmp(at, odd_spaces[i].utf8, strlen(odd_spaces[i].utf8)) == 0)
			return odd_spaces[i].name;
	}
	return NULL;
}

const char *
odd_space_find(const char *text, int length)
{
	for (int i = 0; i < length; i++)
	{
		if (IS_HIGHBIT_SET(text[i]) && odd_space_name(text + i) != NULL)
			return text + i;
	}
	return NULL;
}

int
errmsg_odd_space(const char *space)
{
	errdetail("PostgreSQL reads it as a letter of a name.");
	errhint("Write an ordinary space in its place.");
	return errmsg("the SQL has %s", odd_space_name(space));
}

static const char *
odd_space_in_word(const Tokens *tokens, int i)
{
	const Token *token = token_at(tokens, i);

	return token->kind == TOKEN_WORD
			   ? odd_space_find(tokens->text + token->start, token->end - token->start)
			   : NULL;
}

/*
 * The grammar takes a word with such a character for a name, and may fail only some tokens later,
 * so for a syntax error look back to the statement's start. For any other error look only at the
 * name that it points to. A character elsewhere, as in an alias, may be the cause: hint at that.
 */
static bool
explain_odd_space(const Fault *fault)
{
	const Tokens *tokens = fault->tokens;
	int last = fault->at;
	const char *space = NULL;

	while (token_is_symbol(tokens, last + 1, "."))
		last += 2;
	for (int i = last; i >= (fault->is_from_grammar ? fault->first : fault->at) && space == NULL;
		 i--)
		space = odd_space_in_word(tokens, i);
	if (space != NULL)
	{
		errmsg_odd_space(space);
		markers_errposition(fault->text, (int) (space - tokens->text));
		return true;
	}
	for (int i = fault->first; i < fault->end && space == NULL; i++)
		space = odd_space_in_word(tokens, i);
	if (space != NULL)
		errhint("The statement has %s, which PostgreSQL reads as a letter of a name. Write an "
				"ordinary space in its place.",
				odd_space_name(space));
	return false;
}

/* Is the token an operator that ends in this character, with a word right after it? */
static bool
is_prefix_of_word(const Tokens *tokens, int i, char prefix)
{
	const Token *token = token_at(tokens, i);

	return token->kind == TOKEN_SYMBOL && tokens->text[token->end - 1] == prefix &&
		   token_at(tokens, i + 1)->kind == TOKEN_WORD &&
		   token_at(tokens, i + 1)->start == token->end;
}

int
backticked_length(const char *text)
{
	int length = text[0] == '`' ? (int) strcspn(text + 1, "`\r\n") : 0;

	return length > 0 && text[1] != ' ' && text[length + 1] == '`' ? length : 0;
}

int
errmsg_backticks(const char *text)
{
	errhint("Write \"%.*s\" in double quotes, which keep its letter case, or with no quotes.",
			backticked_length(text), text + 1);
	return errmsg("backticks do not quote a name in PostgreSQL");
}

/* To the scanner, `name` is a name between two operators. The error may be at any of the three. */
static bool
explain_backticks(const Fault *fault)
{
	const Tokens *tokens = fault->tokens;

	for (int i = fault->is_from_grammar ? fault->first : fault->at - 1; i <= fault->at; i++)
	{
		int last = token_at(tokens, i)->end - 1;

		if (token_at(tokens, i)->kind != TOKEN_SYMBOL ||
			backticked_length(tokens->text + last) == 0)
			continue;
		errmsg_backticks(tokens->text + last);
		markers_errposition(fault->text, last);
		return true;
	}
	return false;
}

/* The error is about the name as a column, or about the operator if there is such a column. */
static bool
explain_variable(const Fault *fault)
{
	int sign = fault->is_of_operator ? fault->at : fault->at - 1;
	const char *name = token_at(fault->tokens, sign + 1)->value;

	if (!is_prefix_of_word(fault->tokens, sign, '@') ||
		token_is_symbol(fault->tokens, sign + 2, ".") ||
		token_is_symbol(fault->tokens, sign, "<@") || token_is_symbol(fault->tokens, sign, "@@"))
		return false;
	if (marker_names_resolve(markers_names(fault->text->set), &(Reference){.name = name}) == NULL)
	{
		errhint("If @%s is meant as a variable, define it in params and write :%s.", name, name);
		return false;
	}
	errmsg("@%s is not a marker", name);
	errdetail("To PostgreSQL, @ is the operator for an absolute value.");
	errhint("Write :%s.", name);
	markers_errposition(fault->text, token_at(fault->tokens, sign)->end - 1);
	return true;
}

/* The message, which names the operator and its types, also serves those who meant pgvector's. */
static bool
explain_null_safe_equality(const Fault *fault)
{
	if (!fault->is_of_operator || !token_is_symbol(fault->tokens, fault->at, "<=>"))
		return false;
	errhint("If <=> is meant as an equality for which NULLs match, write IS NOT DISTINCT FROM.");
	return true;
}

static bool
explain_schema_evolution(const Fault *fault)
{
	if (!fault->is_from_grammar ||
		!tokens_are_words(fault->tokens, fault->at, "with schema evolution"))
		return false;
	errmsg("WITH SCHEMA EVOLUTION is not supported");
	errdetail("A backfill never adds columns to its target.");
	errhint("Leave it out, and add the columns beforehand with ALTER TABLE.");
	return true;
}

static bool
explain_overwrite(const Fault *fault)
{
	if (!fault->is_from_grammar ||
		!tokens_are_words(fault->tokens, fault->at - 1, "insert overwrite"))
		return false;
	errmsg("INSERT OVERWRITE is not supported");
	errhint("Say which rows go, with INSERT INTO ... REPLACE WHERE or REPLACE USING.");
	return true;
}

/* To PostgreSQL, EXCEPT ( begins a second query. The word after the bracket is blamed. */
static bool
explain_select_except(const Fault *fault)
{
	if (!fault->is_from_grammar || !token_is_symbol(fault->tokens, fault->at - 1, "(") ||
		!token_is_word(fault->tokens, fault->at - 2, "except") ||
		!token_is_symbol(fault->tokens, fault->at - 3, "*") ||
		!token_is_name(fault->tokens, fault->at))
		return false;
	errhint("A SELECT cannot leave columns out of its star, so list those that you want. The stars "
			"of a MERGE ignore a source's extra columns.");
	return true;
}

/* As in ts >= '{{ ds }} 00:00:00', where the string stays text and is then read as a time. */
static void
explain_unreadable_string(const Fault *fault)
{
	const Token *token = token_at(fault->tokens, fault->at);
	Reference reference;

	if (token->kind != TOKEN_STRING || !airflow_find_within(token->value, &reference))
		return;
	errdetail("Airflow's %s stays text inside a longer string or an expression.", reference.name);
	errhint("Compute the value in SQL from :%s, as in :date + TIME '06:00' or :date - 1.",
			airflow_nearest(reference.name));
}

static Fault
locate(const MarkedText *text, int offset)
{
	Fault fault = {.text = text, .tokens = text->tokens};

	/* An error at the end of the input points just past the statement's last token. */
	while (fault.at + 1 < text->tokens->count &&
		   token_at(text->tokens, fault.at + 1)->start <= offset)
		fault.at++;
	fault.first = fault.end = fault.at;
	while (fault.first > 0 && !token_is_symbol(text->tokens, fault.first - 1, ";"))
		fault.first--;
	while (fault.end < text->tokens->count && !token_is_symbol(text->tokens, fault.end, ";"))
		fault.end++;
	return fault;
}

int
foreign_syntax_explain(const MarkedText *text, int offset, bool is_from_grammar)
{
	int code = geterrcode();
	Fault fault;

	if (offset < 0)
		return 0;
	fault = locate(text, offset);
	fault.is_from_grammar = is_from_grammar;
	fault.is_of_operator =
		(code == ERRCODE_UNDEFINED_FUNCTION || code == ERRCODE_AMBIGUOUS_FUNCTION) &&
		token_at(text->tokens, fault.at)->kind == TOKEN_SYMBOL;
	if (ERRCODE_TO_CATEGORY(code) == ERRCODE_DATA_EXCEPTION)
		explain_unreadable_string(&fault);
	else if (is_from_grammar || fault.is_of_operator || code == ERRCODE_UNDEFINED_COLUMN ||
			 code == ERRCODE_UNDEFINED_TABLE || code == ERRCODE_UNDEFINED_FUNCTION ||
			 code == ERRCODE_UNDEFINED_OBJECT || code == ERRCODE_AMBIGUOUS_COLUMN)
		(void) (explain_schema_evolution(&fault) || explain_backticks(&fault) ||
				explain_odd_space(&fault) || explain_null_safe_equality(&fault) ||
				explain_variable(&fault) || explain_overwrite(&fault) ||
				explain_select_except(&fault));
	return 0;
}
