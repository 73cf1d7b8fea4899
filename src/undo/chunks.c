/*
 * chunks.c
 *		One table's saved rows as a string of bytes, of which one chunk at a time is in memory.
 *
 * A chunk ends wherever it is full, also within a value. So no row is too wide to be saved, nor
 * any chunk too large for pg_dump.
 */
#include "postgres.h"

#include "utils/memutils.h"

#include "compat.h"
#include "store/record.h"
#include "store/store.h"
#include "undo/chunks.h"

#define CHUNK_SIZE ((Size) 256 * 1024)

/* A number is stored seven bits to a byte, the lowest first. This bit says that more follow. */
#define MORE 0x80

Chunks *
chunks_open(int64 change_set_id, int position)
{
	Chunks *chunks = palloc(sizeof(Chunks));

	*chunks = (Chunks){.change_set_id = change_set_id,
					   .position = position,
					   .buffer = palloc(VARHDRSZ + CHUNK_SIZE)};
	return chunks;
}

void
chunks_close(Chunks *chunks)
{
	pfree(chunks->buffer);
	pfree(chunks);
}

/* One value may fill thousands of chunks, so what each allocates is freed at once. */
static void
in_own_context(void (*action)(Chunks *chunks), Chunks *chunks)
{
	MemoryContext context =
		AllocSetContextCreate(CurrentMemoryContext, "backfill chunk", ALLOCSET_DEFAULT_SIZES);
	MemoryContext caller = MemoryContextSwitchTo(context);

	action(chunks);
	chunks->next++;
	chunks->offset = 0;
	MemoryContextSwitchTo(caller);
	MemoryContextDelete(context);
}

static void
store_chunk(Chunks *chunks)
{
	Record record;

	SET_VARSIZE(chunks->buffer, VARHDRSZ + chunks->offset);
	record_open(&record, TABLE_SAVED_CHUNK, RowExclusiveLock);
	record_set(&record, COLUMN_change_set_id, Int64GetDatum(chunks->change_set_id));
	record_set(&record, COLUMN_position, Int32GetDatum(chunks->position));
	record_set(&record, COLUMN_chunk, Int32GetDatum(chunks->next));
	record_set(&record, COLUMN_bytes, PointerGetDatum(chunks->buffer));
	record_insert(&record);
	record_close(&record);
}

void
chunks_flush(Chunks *chunks)
{
	if (chunks->offset > 0)
		in_own_context(store_chunk, chunks);
}

void
chunks_put(Chunks *chunks, const void *bytes, Size length)
{
	while (length > 0)
	{
		Size part = Min(length, CHUNK_SIZE - chunks->offset);

		memcpy(VARDATA(chunks->buffer) + chunks->offset, bytes, part);
		chunks->offset += part;
		bytes = (const char *) bytes + part;
		length -= part;
		if (chunks->offset == CHUNK_SIZE)
			chunks_flush(chunks);
	}
}

void
chunks_put_number(Chunks *chunks, uint32 number)
{
	do
	{
		VARDATA(chunks->buffer)[chunks->offset++] = (char) (number < MORE ? number : number | MORE);
		if (chunks->offset == CHUNK_SIZE)
			chunks_flush(chunks);
		number /= MORE;
	} while (number > 0);
}

void
chunks_expect(const Chunks *chunks, bool holds)
{
	if (!holds)
		ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
				errmsg("the saved rows of change set %lld are damaged or incomplete",
					   (long long) chunks->change_set_id));
}

static void
fetch_chunk(Chunks *chunks)
{
	List *rows = store_rows("SELECT bytes FROM " CATALOG_SCHEMA ".saved_chunk "
							"WHERE (change_set_id, position, chunk) = ($1, $2, $3)",
							INT64_ARG(chunks->change_set_id), INT32_ARG(chunks->position),
							INT32_ARG(chunks->next));
	const bytea *bytes;
	bool is_null;

	/* If they have been removed while we were reading, this says so. */
	if (rows == NIL)
		store_rows("SELECT FROM " CATALOG_SCHEMA ".saved_tables($1)",
				   INT64_ARG(chunks->change_set_id));
	chunks_expect(chunks, rows != NIL);
	bytes = DatumGetByteaPP(row_datum(linitial(rows), "bytes", &is_null));
	chunks->length = VARSIZE_ANY_EXHDR(bytes);
	chunks_expect(chunks, chunks->length <= CHUNK_SIZE);
	memcpy(VARDATA(chunks->buffer), VARDATA_ANY(bytes), chunks->length);
}

void
chunks_get(Chunks *chunks, void *bytes, Size length)
{
	while (length > 0)
	{
		Size part;

		if (chunks->offset == chunks->length)
			in_own_context(fetch_chunk, chunks);
		part = Min(length, chunks->length - chunks->offset);
		memcpy(bytes, VARDATA(chunks->buffer) + chunks->offset, part);
		chunks->offset += part;
		bytes = (char *) bytes + part;
		length -= part;
	}
}

uint32
chunks_get_number(Chunks *chunks)
{
	uint32 number = 0;
	uint8 byte = MORE;

	for (uint32 weight = 1; byte & MORE; weight *= MORE)
	{
		chunks_expect(chunks, weight != 0);
		chunks_get(chunks, &byte, 1);
		number += (byte % MORE) * weight;
	}
	return number;
}
