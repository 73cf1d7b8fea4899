/*
 * multiset.c
 *		Telling whether some rows of the target are, as a multiset, byte for byte the source's.
 *
 * The proof is to sort the images of both sides and walk them together. Usually there is a
 * difference, and a bitmap of the source's hashes shows it at the first row that has changed.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "common/hashfn.h"
#include "executor/tuptable.h"
#include "miscadmin.h"
#include "utils/datum.h"
#include "utils/memutils.h"
#include "utils/tuplesort.h"

#include "compat.h"
#include "statement/replace/multiset.h"

typedef struct Images
{
	MemoryContext per_row;
	TupleTableSlot *image; /* one bytea */
	Tuplesortstate *source;
	Tuplesortstate *target;
	uint64 target_count;
	uint8 *hashes;
	Size hash_bytes;
} Images;

static void
append_value(StringInfo image, const FormData_pg_attribute *column, Datum value)
{
	const char *bytes;
	int length;

	if (column->attbyval)
	{
		Datum stored = 0;

		store_att_byval(&stored, value, column->attlen);
		appendBinaryStringInfo(image, (const char *) &stored, column->attlen);
		return;
	}
	if (column->attlen == -1)
	{
		const struct varlena *plain = PG_DETOAST_DATUM_PACKED(value);

		bytes = VARDATA_ANY(plain);
		length = (int) VARSIZE_ANY_EXHDR(plain);
	}
	else
	{
		bytes = DatumGetPointer(value);
		length = (int) datumGetSize(value, false, column->attlen);
	}
	appendBinaryStringInfo(image, (const char *) &length, sizeof(length));
	appendBinaryStringInfo(image, bytes, length);
}

/* A row's image is a bytea that starts with a hash of the rest, which makes sorting quick. */
static uint32
add_image(const Images *images, Tuplesortstate *sort, TupleTableSlot *row)
{
	MemoryContext previous = MemoryContextSwitchTo(images->per_row);
	const int header = VARHDRSZ + sizeof(uint32);
	StringInfoData image;
	uint32 hash;

	slot_getallattrs(row);
	initStringInfo(&image);
	appendStringInfoSpaces(&image, header);
	for (int i = 0; i < row->tts_nvalid; i++)
	{
		appendStringInfoCharMacro(&image, (char) row->tts_isnull[i]);
		if (!row->tts_isnull[i])
			append_value(&image, TupleDescAttr(row->tts_tupleDescriptor, i), row->tts_values[i]);
	}
	hash = hash_bytes((const unsigned char *) image.data + header, image.len - header);
	SET_VARSIZE(image.data, image.len);
	memcpy(VARDATA(image.data), &hash, sizeof(hash));
	images->image->tts_values[0] = PointerGetDatum(image.data);
	images->image->tts_isnull[0] = false;
	tuplesort_puttupleslot(sort, ExecStoreVirtualTuple(images->image));
	ExecClearTuple(images->image);
	MemoryContextSwitchTo(previous);
	MemoryContextReset(images->per_row);
	return hash;
}

static uint8 *
hash_byte(const Images *images, uint32 hash)
{
	return &images->hashes[hash / BITS_PER_BYTE % images->hash_bytes];
}

static uint8
hash_bit(uint32 hash)
{
	return 1U << (hash % BITS_PER_BYTE);
}

static void
add_source_row(TupleTableSlot *row, void *arg)
{
	const Images *images = arg;
	uint32 hash = add_image(images, images->source, row);

	*hash_byte(images, hash) |= hash_bit(hash);
}

/* A sort of bare datums would do, but PostgreSQL 17 and 18 do not count those against work_mem. */
static Tuplesortstate *
begin_sort(TupleDesc type)
{
	return tuplesort_begin_heap(type, 1, (AttrNumber[]){1}, (Oid[]){ByteaLessOperator},
								(Oid[]){InvalidOid}, (bool[]){false}, work_mem, NULL,
								TUPLESORT_NONE);
}

/* Not done until the target turns out to have a row. */
static Images *
read_source(const SourceRows *source)
{
	MemoryContext previous = MemoryContextSwitchTo(GetMemoryChunkContext((void *) source));
	Images *images = palloc0(sizeof(Images));
	TupleDesc type = CreateTemplateTupleDesc(1);

	TupleDescInitEntry(type, 1, "image", BYTEAOID, -1, 0);
	images->image = MakeSingleTupleTableSlot(type, &TTSOpsVirtual);
	images->per_row =
		AllocSetContextCreate(CurrentMemoryContext, "backfill row", ALLOCSET_DEFAULT_SIZES);
	images->source = begin_sort(type);
	images->target = begin_sort(type);
	images->hash_bytes = Min(source->count + 1, Min((uint64) work_mem * 1024, MaxAllocSize));
	images->hashes = palloc0(images->hash_bytes);
	source_rows_visit(source->store, source->layout->stored, add_source_row, images);
	MemoryContextSwitchTo(previous);
	return images;
}

void
multiset_add(TupleTableSlot *row, void *arg)
{
	MultisetTest *test = arg;
	Images *images;
	uint32 hash;

	if (test->images == NULL)
		test->images = read_source(test->source);
	images = test->images;
	hash = add_image(images, images->target, row);
	if (++images->target_count > test->source->count ||
		(*hash_byte(images, hash) & hash_bit(hash)) == 0)
		test->differs = true;
}

static bool
same_when_sorted(const Images *images)
{
	TupleDesc type = images->image->tts_tupleDescriptor;
	TupleTableSlot *old = MakeSingleTupleTableSlot(type, &TTSOpsMinimalTuple);
	TupleTableSlot *new = MakeSingleTupleTableSlot(type, &TTSOpsMinimalTuple);
	bool same = true;
	bool isnull;

	tuplesort_performsort(images->source);
	tuplesort_performsort(images->target);
	while (same && tuplesort_gettupleslot(images->source, true, false, new, NULL) &&
		   tuplesort_gettupleslot(images->target, true, false, old, NULL))
	{
		CHECK_FOR_INTERRUPTS();
		same =
			datum_image_eq(slot_getattr(old, 1, &isnull), slot_getattr(new, 1, &isnull), false, -1);
	}
	ExecDropSingleTupleTableSlot(old);
	ExecDropSingleTupleTableSlot(new);
	return same;
}

bool
multiset_finish(MultisetTest *test)
{
	const Images *images = test->images;
	bool same;

	if (images == NULL)
		return test->source->count == 0;
	same =
		!test->differs && images->target_count == test->source->count && same_when_sorted(images);
	tuplesort_end(images->source);
	tuplesort_end(images->target);
	return same;
}
