/*
 * clip.c
 *		Shortens users' text without cutting a character in two.
 *
 * left() and pg_mbcliplen() will not do. In a SQL_ASCII database they take each byte for a
 * character, but the server verifies what it sends against the client's encoding. So one stored
 * message that ends within a UTF-8 sequence would make a whole view unreadable to UTF8 clients.
 */
#include "postgres.h"

#include "character.h"
#include "clip.h"

/* A byte that begins no valid character counts as one. */
static int
clipped_length(const char *string, int length, int max_characters, int max_bytes)
{
	int encoding = text_encoding();
	int kept = 0;

	for (int characters = 0; characters < max_characters && kept < length; characters++)
	{
		int next = pg_encoding_verifymbchar(encoding, string + kept, length - kept);

		next = Max(next, 1);
		if (kept + next > max_bytes)
			break;
		kept += next;
	}
	return kept;
}

int
clip_characters(const char *string, int length, int max_characters)
{
	return clipped_length(string, length, max_characters, length);
}

void
clip_copy(char *buffer, const char *string, int size)
{
	int length = (int) strnlen(string, (size_t) size + MAX_MULTIBYTE_CHAR_LEN);
	int kept = clipped_length(string, length, length, size - 1);

	Assert(size > 0);
	memcpy(buffer, string, kept);
	buffer[kept] = '\0';
}

/* "Failing row contains" and its like keep so many bytes of a value, and then add an ellipsis. */
void
clip_mend_message(char *message)
{
	char *kept = message;

	if (message == NULL || GetDatabaseEncoding() != PG_SQL_ASCII)
		return;
	while (*message != '\0')
	{
		int length = character_length(PG_UTF8, message);
		int fragment = 1;

		while (length == 0 && ((unsigned char) message[fragment] & 0xC0) == 0x80)
			fragment++;
		if (length == 0 && strncmp(message + fragment, "...", 3) == 0)
		{
			message += fragment;
			continue;
		}
		for (length = Max(length, fragment); length > 0; length--)
			*kept++ = *message++;
	}
	*kept = '\0';
}
