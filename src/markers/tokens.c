/*
 * tokens.c
 *		SQL text as an array of the tokens that PostgreSQL's own scanner finds in it.
 */
#include "postgres.h"

#include "common/keywords.h"
#include "mb/pg_wchar.h"
#include "miscadmin.h"
#include "parser/scanner.h"

#include "markers/foreign_syntax.h"
#include "markers/position.h"
#include "markers/tokens.h"

#define BYTE_ORDER_MARK "\xEF\xBB\xBF"
#define BYTE_ORDER_MARK_LENGTH 3

/* Far below what fills the grammar's stack, for which it would only say "memory exhausted". */
#define MAX_DEPTH 1000

/* scanner.h promises these codes. Those of keywords follow, and differ between versions. */
enum ScannerCode
{
	CODE_IDENT = 258,
	CODE_UIDENT,
	CODE_FCONST,
	CODE_SCONST,
	CODE_USCONST,
	CODE_BCONST,
	CODE_XCONST,
	CODE_OP,
	CODE_ICONST,
	CODE_PARAM,
	CODE_TYPECAST,
	CODE_DOT_DOT,
	CODE_COLON_EQUALS,
	CODE_EQUALS_GREATER,
	CODE_LESS_EQUALS,
	CODE_GREATER_EQUALS,
	CODE_NOT_EQUALS
};

typedef struct ScanTexts
{
	const char *source;
	const char *scanned;
} ScanTexts;

static void
scan_error_callback(void *arg)
{
	const ScanTexts *texts = arg;
	int offset = position_of_error(texts->scanned);
	const char *junk;

	if (offset < 0)
		return;

	/* The scanner refuses a number that runs into a name. */
	junk = texts->scanned + offset + strspn(texts->scanned + offset, "0123456789.");
	if (odd_space_find(junk, 1) != NULL)
	{
		errmsg_odd_space(junk);
		offset = (int) (junk - texts->scanned);
	}
	else if (offset > 0 && backticked_length(texts->scanned + offset - 1) > 0)
		errmsg_backticks(texts->scanned + --offset);
	errposition_in(texts->source, offset);
}

/* A file pasted into a dollar quote may have white space before its mark. */
static char *
blank_byte_order_mark(const char *text)
{
	char *copy = pstrdup(text);
	char *first = copy + strspn(copy, " \t\r\n");
	int encoding = GetDatabaseEncoding();

	if ((encoding == PG_UTF8 || encoding == PG_SQL_ASCII) &&
		strncmp(first, BYTE_ORDER_MARK, BYTE_ORDER_MARK_LENGTH) == 0)
		memset(first, ' ', BYTE_ORDER_MARK_LENGTH);
	return copy;
}

static void
classify(Token *token, int code, const core_YYSTYPE *value, const char *spelling)
{
	switch (code)
	{
		case CODE_IDENT:
		case CODE_UIDENT:
			token->kind =
				code == CODE_UIDENT || spelling[0] == '"' ? TOKEN_QUOTED_NAME : TOKEN_WORD;
			token->value = value->str;
			break;
		case CODE_SCONST:
		case CODE_USCONST:
			token->kind = TOKEN_STRING;
			token->value = value->str;
			break;
		case CODE_FCONST:
		case CODE_BCONST:
		case CODE_XCONST:
		case CODE_ICONST:
			token->kind = TOKEN_NUMBER;
			token->value = pstrdup(spelling);
			break;
		case CODE_PARAM:
			token->kind = TOKEN_PARAM;
			token->number = value->ival;
			token->value = pstrdup(spelling);
			break;
		default:
			token->kind = code > CODE_NOT_EQUALS ? TOKEN_WORD : TOKEN_SYMBOL;
			token->value = code > CODE_NOT_EQUALS ? value->keyword : pstrdup(spelling);
			if (code > CODE_NOT_EQUALS)
				token->keyword =
					ScanKeywordCategories[ScanKeywordLookup(value->keyword, &ScanKeywords)];
			break;
	}
}

static void
scan(Tokens *tokens)
{
	core_yy_extra_type extra;
	core_yyscan_t scanner = scanner_init(tokens->text, &extra, &ScanKeywords, ScanKeywordTokens);
	int capacity = 64;

	/* The parser will give this warning once, when it reads the same text. */
	extra.escape_string_warning = false;
	tokens->items = palloc(capacity * sizeof(Token));
	for (;;)
	{
		core_YYSTYPE value;
		YYLTYPE start = 0;
		int code = core_yylex(&value, &start, scanner);
		Token *token = &tokens->items[tokens->count];

		CHECK_FOR_INTERRUPTS();
		*token = (Token){.kind = TOKEN_END, .partner = -1, .keyword = -1, .value = ""};
		if (code == 0)
		{
			token->start = token->end = (int) strlen(tokens->text);
			break;
		}

		/* Flex keeps a zero byte after the current token in its buffer. */
		token->start = start;
		token->end = start + (int) strlen(extra.scanbuf + start);
		classify(token, code, &value, extra.scanbuf + start);
		if (++tokens->count == capacity)
		{
			capacity *= 2;
			tokens->items = repalloc(tokens->items, capacity * sizeof(Token));
		}
	}
	scanner_finish(scanner);
}

/* Brackets that do not pair up are left for the grammar to refuse. */
static void
pair_brackets(Tokens *tokens)
{
	int open[MAX_DEPTH + 1];
	int depth = 0;

	for (int i = 0; i < tokens->count; i++)
	{
		Token *token = &tokens->items[i];

		if (depth > 0 &&
			token_is_symbol(tokens, i, token_is_symbol(tokens, open[depth - 1], "(") ? ")" : "]"))
		{
			token->partner = open[--depth];
			tokens->items[token->partner].partner = i;
		}
		token->depth = depth;
		if (token_is_symbol(tokens, i, "(") || token_is_symbol(tokens, i, "["))
			open[depth++] = i;
		if (depth > MAX_DEPTH)
			ereport(ERROR,
					(errcode(ERRCODE_STATEMENT_TOO_COMPLEX), errmsg("the SQL is nested too deeply"),
					 errdetail("The limit is %d levels of brackets.", MAX_DEPTH)));
	}
}

Tokens *
tokens_scan(const char *text)
{
	Tokens *tokens = palloc0(sizeof(Tokens));
	ScanTexts texts = {.source = text, .scanned = blank_byte_order_mark(text)};
	ErrorContextCallback callback = {error_context_stack, scan_error_callback, &texts};

	tokens->text = texts.scanned;
	error_context_stack = &callback;
	scan(tokens);
	error_context_stack = callback.previous;
	pair_brackets(tokens);
	return tokens;
}

const Token *
token_at(const Tokens *tokens, int i)
{
	return &tokens->items[i >= 0 && i < tokens->count ? i : tokens->count];
}

bool
token_is_name(const Tokens *tokens, int i)
{
	TokenKind kind = token_at(tokens, i)->kind;

	return kind == TOKEN_WORD || kind == TOKEN_QUOTED_NAME;
}

bool
token_is_symbol(const Tokens *tokens, int i, const char *symbol)
{
	const Token *token = token_at(tokens, i);

	return token->kind == TOKEN_SYMBOL && strcmp(token->value, symbol) == 0;
}

/* Is the token the first of the space-separated words? Moves *words on to the next. */
static bool
is_next_word(const Token *token, const char **words)
{
	const char *word = *words;
	size_t length = strcspn(word, " ");

	*words += length + (word[length] == ' ' ? 1 : 0);
	return token->kind == TOKEN_WORD && strncmp(token->value, word, length) == 0 &&
		   token->value[length] == '\0';
}

bool
token_is_word(const Tokens *tokens, int i, const char *word)
{
	return is_next_word(token_at(tokens, i), &word);
}

bool
token_is_any_word(const Tokens *tokens, int i, const char *words)
{
	while (*words != '\0')
	{
		if (is_next_word(token_at(tokens, i), &words))
			return true;
	}
	return false;
}

bool
tokens_are_words(const Tokens *tokens, int i, const char *words)
{
	while (*words != '\0')
	{
		if (!is_next_word(token_at(tokens, i++), &words))
			return false;
	}
	return true;
}

char *
tokens_text(const Tokens *tokens, int first, int end)
{
	int start = token_at(tokens, first)->start;

	if (end <= first)
		return pstrdup("");
	return pnstrdup(tokens->text + start, token_at(tokens, end - 1)->end - start);
}

bool
tokens_start_routine(const Tokens *tokens, int i)
{
	int kind = tokens_are_words(tokens, i + 1, "or replace") ? i + 3 : i + 1;

	return token_is_word(tokens, i, "create") &&
		   token_is_any_word(tokens, kind, "function procedure");
}

int
tokens_statement_end(const Tokens *tokens, int first)
{
	bool routine = tokens_start_routine(tokens, first);
	bool in_body = false;

	for (int i = first; i < tokens->count; i++)
	{
		if (tokens->items[i].depth > 0)
			continue;
		if (routine && tokens_are_words(tokens, i, "begin atomic"))
			in_body = true;

		/* Unlike the END of a CASE, that of a body follows a whole statement, or nothing. */
		if (token_is_word(tokens, i, "end") && (token_is_symbol(tokens, i - 1, ";") ||
												tokens_are_words(tokens, i - 2, "begin atomic")))
			in_body = false;
		if (!in_body && token_is_symbol(tokens, i, ";"))
			return i;
	}
	return tokens->count;
}
