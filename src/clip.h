/*
 * clip.h
 *		Shortens users' text without cutting a character in two.
 */
#ifndef BACKFILL_CLIP_H
#define BACKFILL_CLIP_H

/* How many bytes the first max_characters characters take, of a string of "length" bytes. */
extern int clip_characters(const char *string, int length, int max_characters);

/* Like strlcpy(), but it leaves out a character that does not fit whole. */
extern void clip_copy(char *buffer, const char *string, int size);

/* Remove, in place, what is left of characters that the server cut to shorten a message. */
extern void clip_mend_message(char *message);

#endif
