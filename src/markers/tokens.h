/*
 * tokens.h
 *		SQL text as an array of the tokens that PostgreSQL's own scanner finds in it.
 */
#ifndef BACKFILL_TOKENS_H
#define BACKFILL_TOKENS_H

typedef enum TokenKind
{
	TOKEN_END,         /* before the first token or after the last */
	TOKEN_WORD,        /* a keyword or an unquoted name; value is in lower case */
	TOKEN_QUOTED_NAME, /* value is the name without its quotes */
	TOKEN_STRING,      /* any quoting; value is the contents */
	TOKEN_NUMBER,      /* or a bit string */
	TOKEN_PARAM,       /* $n; number is n */
	TOKEN_SYMBOL       /* punctuation or an operator */
} TokenKind;

typedef struct Token
{
	TokenKind kind;
	int start; /* byte offsets, [start, end) */
	int end;
	int depth;   /* how many ( and [ enclose it; a bracket is outside its own pair */
	int partner; /* for a bracket, the index of the other of its pair; otherwise, or if none, -1 */
	int number;
	int keyword; /* for a keyword, its category (RESERVED_KEYWORD and so on); otherwise -1 */
	const char *value;
} Token;

typedef struct Tokens
{
	const char *text; /* what was scanned, with a leading byte-order mark turned into spaces */
	int count;
	Token *items; /* count + 1 of them: the last is a TOKEN_END at the end of the text */
} Tokens;

/* Comments and white space yield no token. Errors point into the text. */
extern Tokens *tokens_scan(const char *text);

/* These take any index: one that is out of range is a TOKEN_END, which matches nothing. */
extern const Token *token_at(const Tokens *tokens, int i);
extern bool token_is_name(const Tokens *tokens, int i); /* a word or a quoted name */
extern bool token_is_symbol(const Tokens *tokens, int i, const char *symbol);

/* Is it that unquoted word, given in lower case? Whether it is a keyword makes no difference. */
extern bool token_is_word(const Tokens *tokens, int i, const char *word);

/* Is it one of the words, or do the words start at i? Both take them separated by one space. */
extern bool token_is_any_word(const Tokens *tokens, int i, const char *words);
extern bool tokens_are_words(const Tokens *tokens, int i, const char *words);

/* The text from token "first" up to, not including, token "end", with the comments within. */
extern char *tokens_text(const Tokens *tokens, int first, int end);

/* Does CREATE [OR REPLACE] FUNCTION or PROCEDURE start at i? */
extern bool tokens_start_routine(const Tokens *tokens, int i);

/*
 * The index of the semicolon that ends the statement starting at "first", or tokens->count.
 * Semicolons in parentheses (CREATE RULE) and in BEGIN ATOMIC bodies are passed over.
 */
extern int tokens_statement_end(const Tokens *tokens, int first);

#endif
