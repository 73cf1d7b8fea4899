/*
 * netting.c
 *		Reducing all that was written to a table to the difference that it made.
 *
 * Every write removes an old row, adds a new one, or does both. Old and new rows are matched in up
 * to three passes, of which each takes what the one before has left:
 *
 * 1. By image. The two cancel out, as when a statement deletes what an earlier one inserted.
 * 2. By unique key. The two are an update, however they were written.
 * 3. By origin. The two halves of an UPDATE are an update even if the key changed or there is none.
 *    When a pass matches a half of one UPDATE with a half of another, they get the same origin, so
 *    a -> b and b -> c leave a -> c.
 *
 * What remains was deleted or inserted. A pass sorts both sides by a hash and merges them, and
 * compares the rows whose hashes are equal. A collision can thus at worst leave two rows unmatched.
 */
#include "postgres.h"

#include "catalog/pg_operator.h"
#include "catalog/pg_type.h"
#include "miscadmin.h"
#include "utils/memutils.h"
#include "utils/tuplesort.h"

#include "undo/netting.h"

/* While it is being matched, a row has two columns before the table's own. */
#define HASH_COLUMN 0
#define ORIGIN_COLUMN 1
#define EXTRA_COLUMNS 2

/* UPDATEs are numbered from 1. This is the origin of a row that was deleted or inserted. */
#define NO_ORIGIN 0

typedef enum Pass
{
	BY_IMAGE,
	BY_KEY,
	BY_ORIGIN
} Pass;

/* The old rows, or the new. */
typedef struct Side
{
	Tuplestorestate *unmatched;
	Tuplesortstate *sort;
	TupleTableSlot *row;
	TupleTableSlot *copy; /* virtual, to set the hash in */
} Side;

typedef struct Netting
{
	TableChanges *changes;
	const RowKey *key;
	TupleDesc type; /* with the extra columns */
	Side old;
	Side new;
	uint32 *links; /* a union-find forest of origins, in which a root has 0 */
	int64 link_count;
	MemoryContext scratch;
} Netting;

static RowValues
values_of(TupleTableSlot *row)
{
	RowValues all = row_values_of(row);

	return (RowValues){all.values + EXTRA_COLUMNS, all.nulls + EXTRA_COLUMNS};
}

static int64
extra_column(TupleTableSlot *row, int column)
{
	slot_getsomeattrs(row, EXTRA_COLUMNS);
	return DatumGetInt64(row->tts_values[column]);
}

static int64
origin_of(const Netting *netting, TupleTableSlot *row)
{
	int64 origin = extra_column(row, ORIGIN_COLUMN);
	uint32 *links = netting->links;

	while (origin < netting->link_count && links[origin] != 0)
	{
		if (links[links[origin]] != 0)
			links[origin] = links[links[origin]];
		origin = links[origin];
	}
	return origin;
}

/* The forest is limited to work_mem. Beyond it, a -> b and b -> c stay a delete and an insert. */
static void
link_origins(const Netting *netting)
{
	int64 old = origin_of(netting, netting->old.row);
	int64 new = origin_of(netting, netting->new.row);
	int64 lower = Min(old, new);
	int64 higher = Max(old, new);

	if (lower != higher && lower != NO_ORIGIN && higher < netting->link_count)
		netting->links[higher] = (uint32) lower;
}

static uint64
hash_of(const Netting *netting, Pass pass, TupleTableSlot *row)
{
	if (pass == BY_ORIGIN)
		return origin_of(netting, row);
	if (pass == BY_KEY && row_has_key(netting->key, values_of(row)))
		return key_hash(netting->key, values_of(row));
	return row_hash(netting->changes->type, values_of(row));
}

static bool
is_update(const Netting *netting, Pass pass, RowValues old, RowValues new)
{
	if (pass == BY_KEY)
		return row_has_key(netting->key, old) && keys_are_equal(netting->key, old, new);
	return pass == BY_ORIGIN && origin_of(netting, netting->old.row) != NO_ORIGIN &&
		   origin_of(netting, netting->old.row) == origin_of(netting, netting->new.row);
}

/* If the current rows of the two sides match, this deals with both. */
static bool
try_to_match(const Netting *netting, Pass pass)
{
	MemoryContext previous = MemoryContextSwitchTo(netting->scratch);
	TableChanges *changes = netting->changes;
	RowValues old = values_of(netting->old.row);
	RowValues new = values_of(netting->new.row);
	bool matches = rows_are_same(changes->type, old, new);

	if (!matches && is_update(netting, pass, old, new))
	{
		tuplestore_putvalues(changes->before, changes->type, old.values, old.nulls);
		tuplestore_putvalues(changes->after, changes->type, new.values, new.nulls);
		matches = true;
	}
	if (matches)
		link_origins(netting);
	MemoryContextSwitchTo(previous);
	MemoryContextReset(netting->scratch);
	return matches;
}

static bool
next_stored(Tuplestorestate *store, TupleTableSlot *row)
{
	CHECK_FOR_INTERRUPTS();
	return tuplestore_gettupleslot(store, true, false, row);
}

static void
next_sorted(const Side *side)
{
	CHECK_FOR_INTERRUPTS();
	tuplesort_gettupleslot(side->sort, true, false, side->row, NULL);
}

static void
renew(Tuplestorestate **store, int kilobytes)
{
	tuplestore_end(*store);
	*store = tuplestore_begin_heap(false, false, kilobytes);
}

static TupleTableSlot *
widen(const Side *side, RowValues row, uint64 hash, int64 origin)
{
	TupleTableSlot *copy = ExecClearTuple(side->copy);
	int count = copy->tts_tupleDescriptor->natts - EXTRA_COLUMNS;

	copy->tts_values[HASH_COLUMN] = UInt64GetDatum(hash);
	copy->tts_values[ORIGIN_COLUMN] = Int64GetDatum(origin);
	copy->tts_isnull[HASH_COLUMN] = false;
	copy->tts_isnull[ORIGIN_COLUMN] = false;
	memcpy(copy->tts_values + EXTRA_COLUMNS, row.values, count * sizeof(Datum));
	memcpy(copy->tts_isnull + EXTRA_COLUMNS, row.nulls, count * sizeof(bool));
	return ExecStoreVirtualTuple(copy);
}

/* Move the side's current row, and all after it, into a sort. */
static void
sort_rest(const Netting *netting, Pass pass, Side *side)
{
	side->sort = tuplesort_begin_heap(netting->type, 1, (AttrNumber[]){HASH_COLUMN + 1},
									  (Oid[]){Int8LessOperator}, (Oid[]){InvalidOid},
									  (bool[]){false}, work_mem, NULL, TUPLESORT_NONE);
	for (; !TupIsNull(side->row); next_stored(side->unmatched, side->row))
	{
		MemoryContext previous = MemoryContextSwitchTo(netting->scratch);

		tuplesort_puttupleslot(side->sort,
							   widen(side, values_of(side->row), hash_of(netting, pass, side->row),
									 extra_column(side->row, ORIGIN_COLUMN)));
		MemoryContextSwitchTo(previous);
		MemoryContextReset(netting->scratch);
	}
	renew(&side->unmatched, work_mem);
	tuplesort_performsort(side->sort);
	next_sorted(side);
}

/* Which side's row comes first? NULL if they have the same hash. */
static Side *
side_behind(Netting *netting)
{
	int64 old;
	int64 new;

	if (TupIsNull(netting->old.row) || TupIsNull(netting->new.row))
		return TupIsNull(netting->new.row) ? &netting->old : &netting->new;
	old = extra_column(netting->old.row, HASH_COLUMN);
	new = extra_column(netting->new.row, HASH_COLUMN);
	if (old == new)
		return NULL;
	return old < new ? &netting->old : &netting->new;
}

static void
merge_sides(Netting *netting, Pass pass)
{
	while (!TupIsNull(netting->old.row) || !TupIsNull(netting->new.row))
	{
		const Side *side = side_behind(netting);

		if (side == NULL && try_to_match(netting, pass))
		{
			next_sorted(&netting->old);
			next_sorted(&netting->new);
			continue;
		}
		side = side != NULL ? side : &netting->old;
		tuplestore_puttupleslot(side->unmatched, side->row);
		next_sorted(side);
	}
}

static void
match(Netting *netting, Pass pass)
{
	Side *old = &netting->old;
	Side *new = &netting->new;

	if (tuplestore_tuple_count(old->unmatched) == 0 || tuplestore_tuple_count(new->unmatched) == 0)
		return;

	/* Rows often come back in the order in which they went, and then need no sorting. */
	do
	{
		next_stored(old->unmatched, old->row);
		next_stored(new->unmatched, new->row);
	} while (!TupIsNull(old->row) && !TupIsNull(new->row) && try_to_match(netting, pass));
	sort_rest(netting, pass, old);
	sort_rest(netting, pass, new);
	merge_sides(netting, pass);
	tuplesort_end(old->sort);
	tuplesort_end(new->sort);
}

/* Move the rows of one of the table's stores to a side. */
static void
take_rows(const Netting *netting, const Side *side, Tuplestorestate **store, bool are_updated)
{
	TupleTableSlot *row = MakeSingleTupleTableSlot(netting->changes->type, &TTSOpsMinimalTuple);

	for (int64 number = 1; next_stored(*store, row); number++)
	{
		const TupleTableSlot *wide =
			widen(side, row_values_of(row), 0, are_updated ? number : NO_ORIGIN);

		tuplestore_putvalues(side->unmatched, netting->type, wide->tts_values, wide->tts_isnull);
	}
	ExecDropSingleTupleTableSlot(row);
	renew(store, netting->changes->kilobytes);
}

static Side
begin_side(TupleDesc type)
{
	return (Side){.unmatched = tuplestore_begin_heap(false, false, work_mem),
				  .row = MakeSingleTupleTableSlot(type, &TTSOpsMinimalTuple),
				  .copy = MakeSingleTupleTableSlot(type, &TTSOpsVirtual)};
}

static void
end_side(const Side *side, Tuplestorestate *result, TupleDesc type)
{
	while (next_stored(side->unmatched, side->row))
	{
		RowValues row = values_of(side->row);

		tuplestore_putvalues(result, type, row.values, row.nulls);
	}
	ExecDropSingleTupleTableSlot(side->row);
	ExecDropSingleTupleTableSlot(side->copy);
	tuplestore_end(side->unmatched);
}

static Netting
begin_netting(TableChanges *changes, const RowKey *key)
{
	TupleDesc type = CreateTemplateTupleDesc(EXTRA_COLUMNS + changes->type->natts);

	TupleDescInitEntry(type, HASH_COLUMN + 1, "hash", INT8OID, -1, 0);
	TupleDescInitEntry(type, ORIGIN_COLUMN + 1, "origin", INT8OID, -1, 0);
	for (int i = 1; i <= changes->type->natts; i++)
		TupleDescCopyEntry(type, (AttrNumber) (EXTRA_COLUMNS + i), changes->type, (AttrNumber) i);
	return (Netting){.changes = changes,
					 .key = key,
					 .type = type,
					 .old = begin_side(type),
					 .new = begin_side(type),
					 .scratch = AllocSetContextCreate(CurrentMemoryContext, "backfill netting",
													  ALLOCSET_DEFAULT_SIZES)};
}

/* How many items of this size fit an array of work_mem. */
static int64
room_for(Size size)
{
	return (int64) (Min((Size) work_mem * 1024, MaxAllocSize) / size);
}

static void
take_updates(Netting *netting)
{
	netting->link_count =
		Min(tuplestore_tuple_count(netting->changes->before) + 1, room_for(sizeof(uint32)));
	netting->links = palloc0(netting->link_count * sizeof(uint32));
	take_rows(netting, &netting->old, &netting->changes->before, true);
	take_rows(netting, &netting->new, &netting->changes->after, true);
}

/* The hashes of the old rows, and whether a new row has had one of them. */
typedef struct Hashes
{
	uint64 *old;
	int64 count;
	bool are_shared;
} Hashes;

static int
compare_hashes(const void *a, const void *b)
{
	return (*(const uint64 *) a > *(const uint64 *) b) -
		   (*(const uint64 *) a < *(const uint64 *) b);
}

static void
hash_store(Hashes *hashes, Tuplestorestate *store, TupleDesc type, bool is_old)
{
	TupleTableSlot *row = MakeSingleTupleTableSlot(type, &TTSOpsMinimalTuple);
	MemoryContext scratch =
		AllocSetContextCreate(CurrentMemoryContext, "backfill hashing", ALLOCSET_DEFAULT_SIZES);

	while (!hashes->are_shared && next_stored(store, row))
	{
		MemoryContext previous = MemoryContextSwitchTo(scratch);
		uint64 hash = row_hash(type, row_values_of(row));

		MemoryContextSwitchTo(previous);
		MemoryContextReset(scratch);
		if (is_old)
			hashes->old[hashes->count++] = hash;
		else if (bsearch(&hash, hashes->old, hashes->count, sizeof(uint64), compare_hashes) != NULL)
			hashes->are_shared = true;
	}
	MemoryContextDelete(scratch);
	ExecDropSingleTupleTableSlot(row);
	tuplestore_rescan(store);
}

/* Might an old row be the same as a new one? Asking is cheaper than a pass, if it fits memory. */
static bool
may_share_rows(const TableChanges *changes)
{
	int64 count =
		tuplestore_tuple_count(changes->deleted) + tuplestore_tuple_count(changes->before);
	Hashes hashes = {0};

	if (count > room_for(sizeof(uint64)))
		return true;
	hashes.old = palloc(count * sizeof(uint64));
	hash_store(&hashes, changes->deleted, changes->type, true);
	hash_store(&hashes, changes->before, changes->type, true);
	qsort(hashes.old, count, sizeof(uint64), compare_hashes);
	hash_store(&hashes, changes->inserted, changes->type, false);
	hash_store(&hashes, changes->after, changes->type, false);
	pfree(hashes.old);
	return hashes.are_shared;
}

void
net_changes(TableChanges *changes, const RowKey *key, WriteHistory history)
{
	/* Otherwise each update is the only write under its key, and stays as it is. */
	bool updates_may_match = tuplestore_tuple_count(changes->before) > 0 &&
							 (history.may_rewrite || history.has_other_key);
	Netting netting;

	if (!updates_may_match && (tuplestore_tuple_count(changes->deleted) == 0 ||
							   tuplestore_tuple_count(changes->inserted) == 0))
		return;
	if (key == NULL && !may_share_rows(changes))
		return;
	netting = begin_netting(changes, key);
	if (updates_may_match)
		take_updates(&netting);
	take_rows(&netting, &netting.old, &changes->deleted, false);
	take_rows(&netting, &netting.new, &changes->inserted, false);

	/* Without rewrites no key is twice on a side, so the pass by key finds the same rows too. */
	if (key == NULL || history.may_rewrite)
		match(&netting, BY_IMAGE);
	if (key != NULL)
		match(&netting, BY_KEY);
	if (history.has_other_key)
		match(&netting, BY_ORIGIN);
	end_side(&netting.old, changes->deleted, changes->type);
	end_side(&netting.new, changes->inserted, changes->type);
	MemoryContextDelete(netting.scratch);
	if (netting.links != NULL)
		pfree(netting.links);
}
