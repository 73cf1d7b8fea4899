/*
 * chunks.h
 *		One table's saved rows as a string of bytes, of which one chunk at a time is in memory.
 */
#ifndef BACKFILL_CHUNKS_H
#define BACKFILL_CHUNKS_H

/* Either written or read, once, from its start. Its fields are private. */
typedef struct Chunks
{
	int64 change_set_id;
	int position; /* of the table in the change set */
	int next;     /* the number of the chunk that is stored or fetched next */
	bytea *buffer;
	Size offset; /* of the next byte in it */
	Size length; /* for reading: how many it has */
} Chunks;

/* In the current memory context. */
extern Chunks *chunks_open(int64 change_set_id, int position);
extern void chunks_close(Chunks *chunks);

/* Writing needs an active snapshot, and ends with chunks_flush. Small numbers take less room. */
extern void chunks_put(Chunks *chunks, const void *bytes, Size length);
extern void chunks_put_number(Chunks *chunks, uint32 number);
extern void chunks_flush(Chunks *chunks);

extern void chunks_get(Chunks *chunks, void *bytes, Size length);
extern uint32 chunks_get_number(Chunks *chunks);

/* Raise an error unless something that was read is as it must be. */
extern void chunks_expect(const Chunks *chunks, bool holds);

#endif
