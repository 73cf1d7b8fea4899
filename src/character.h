/*
 * character.h
 *		Steps through users' text one character at a time, in any server encoding.
 */
#ifndef BACKFILL_CHARACTER_H
#define BACKFILL_CHARACTER_H

#include "mb/pg_wchar.h"

/* A SQL_ASCII database holds bytes of no known meaning; most often they are UTF-8. */
static inline int
text_encoding(void)
{
	return GetDatabaseEncoding() == PG_SQL_ASCII ? PG_UTF8 : GetDatabaseEncoding();
}

/* The bytes in the character at `at`, or 0 if they are not one. */
static inline int
character_length(int encoding, const char *at)
{
	int available = (int) strnlen(at, MAX_MULTIBYTE_CHAR_LEN);

	return Max(pg_encoding_verifymbchar(encoding, at, available), 0);
}

#endif
