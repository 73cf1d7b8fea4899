/*
 * pairing.c
 *		Pairing old rows with new ones that fit in memory.
 *
 * Only the first new row with each hash is kept. So a row that occurs a million times takes the
 * room of one, and no lookup is slow. It is always right to write a row that could have been
 * skipped, and that is what becomes of a different row with the same 64 bits of hash.
 *
 * A REPLACE pairs rows that are the same, one with one. A MERGE pairs rows by their keys, and drops
 * a new row if it would only update rows to what they are. Two new rows with the same keys are both
 * kept: if they meet in one old row, the server must raise its error.
 */
#include "postgres.h"

#include "executor/executor.h"
#include "port/pg_bitutils.h"
#include "utils/memutils.h"

#include "statement/diff/pairing.h"

/* A hash has between two and four buckets, so that searches are short. */
#define MOST_BUCKETS_FOR_A_HASH 4

typedef struct Entry
{
	uint64 hash;
	MinimalTuple row;
	int64 number;
	int64 paired;    /* how many old rows are the same */
	int64 copies;    /* REPLACE: how many new rows are */
	bool is_written; /* MERGE: it is needed, whatever else it is paired with */
} Entry;

struct Pairing
{
	MemoryContext context;
	Findings *findings;
	bool is_by_key;
	bool copies_rows;
	TupleTableSlot *slot; /* for an entry's row */

	Entry *entries; /* in the source's order, which is often the target's too */
	uint32 count;
	Entry *next;      /* the one after that which was last found */
	bool is_in_order; /* and that was itself the next */

	uint32 *buckets; /* an entry's position, from 1; or 0 */
	uint32 mask;
};

uint64
pairing_overhead(uint64 hashes)
{
	return hashes * (sizeof(Entry) + MOST_BUCKETS_FOR_A_HASH * sizeof(uint32));
}

Pairing *
pairing_begin(Findings *findings, uint64 hashes, bool copies_rows)
{
	MemoryContext context =
		AllocSetContextCreate(findings->context, "backfill pairing", ALLOCSET_DEFAULT_SIZES);
	MemoryContext previous = MemoryContextSwitchTo(context);
	Pairing *pairing = palloc(sizeof(Pairing));
	uint32 buckets = pg_nextpower2_32(Max(2 * hashes, 1));

	*pairing = (Pairing){.context = context,
						 .findings = findings,
						 .is_by_key = findings->layout->keys != NIL,
						 .copies_rows = copies_rows,
						 .slot = MakeSingleTupleTableSlot(findings->new_type, &TTSOpsMinimalTuple),
						 .entries = palloc(hashes * sizeof(Entry)),
						 .buckets = palloc0(buckets * sizeof(uint32)),
						 .mask = buckets - 1};
	MemoryContextSwitchTo(previous);
	return pairing;
}

/* The bucket that has this hash, or the empty one where it belongs. */
static uint32 *
find_bucket(const Pairing *pairing, uint64 hash)
{
	uint32 i = hash & pairing->mask;

	while (pairing->buckets[i] != 0 && pairing->entries[pairing->buckets[i] - 1].hash != hash)
		i = (i + 1) & pairing->mask;
	return &pairing->buckets[i];
}

static TupleTableSlot *
row_of(const Pairing *pairing, const Entry *entry)
{
	return ExecStoreMinimalTuple(entry->row, pairing->slot, false);
}

static MinimalTuple
kept_row(const Pairing *pairing, TupleTableSlot *row)
{
	MemoryContext previous = MemoryContextSwitchTo(pairing->context);
	bool is_copy;
	MinimalTuple kept = pairing->copies_rows ? ExecCopySlotMinimalTuple(row)
											 : ExecFetchSlotMinimalTuple(row, &is_copy);

	MemoryContextSwitchTo(previous);
	return kept;
}

void
pairing_add_new(Pairing *pairing, uint64 hash, int64 number, TupleTableSlot *row)
{
	uint32 *bucket = find_bucket(pairing, hash);
	Entry *entry;

	if (*bucket == 0)
	{
		pairing->entries[pairing->count++] =
			(Entry){.hash = hash, .row = kept_row(pairing, row), .number = number, .copies = 1};
		*bucket = pairing->count;
		return;
	}
	entry = &pairing->entries[*bucket - 1];
	if (pairing->is_by_key)
		entry->is_written = true;
	if (!pairing->is_by_key &&
		comparison_same_values(pairing->findings->comparison, row_of(pairing, entry), row))
		entry->copies++;
	else
		numbers_add(&pairing->findings->needed, number);
}

static bool
pair_whole_row(Entry *entry, bool is_same)
{
	if (!is_same || entry->paired == entry->copies)
		return false;
	entry->paired++;
	return true;
}

static bool
pair_by_key(const Pairing *pairing, Entry *entry, bool has_same_keys, TupleTableSlot *row)
{
	Findings *findings = pairing->findings;
	bool no_action;
	bool is_star = DatumGetBool(old_row_column(findings->layout, row, OLD_MATCH, &no_action));

	if (no_action)
		return false;

	/* Other keys have the same hash. Which of these rows match is then for the server to say. */
	if (!has_same_keys)
		findings->removed.is_incomplete = entry->is_written = true;

	/* Only now is it certain that the statement would cast these values too, which can fail. */
	if (is_star && !entry->is_written &&
		comparison_same_values(findings->comparison, pairing->slot, row))
		entry->paired++;
	else
		entry->is_written = true;
	return true;
}

static void
note_unpaired(Findings *findings, TupleTableSlot *row)
{
	const DiffLayout *layout = findings->layout;
	bool isnull;

	if (old_row_is_removable(layout, row))
		addresses_add(
			&findings->removed, DatumGetObjectId(old_row_column(layout, row, OLD_TABLE, &isnull)),
			(ItemPointer) DatumGetPointer(old_row_column(layout, row, OLD_ADDRESS, &isnull)));
}

/* This leaves the entry's row in the pairing's slot. */
static bool
has_keys_of(const Pairing *pairing, const Entry *entry, TupleTableSlot *row)
{
	return comparison_same_keys(pairing->findings->comparison, row_of(pairing, entry), row);
}

static void
pair(Pairing *pairing, Entry *entry, bool has_same_keys, TupleTableSlot *row)
{
	pairing->is_in_order = entry == pairing->next;
	pairing->next = entry + 1;
	if (!(pairing->is_by_key ? pair_by_key(pairing, entry, has_same_keys, row)
							 : pair_whole_row(entry, has_same_keys)))
		note_unpaired(pairing->findings, row);
}

void
pairing_add_old(Pairing *pairing, uint64 hash, TupleTableSlot *row)
{
	uint32 position = *find_bucket(pairing, hash);
	Entry *entry = position != 0 ? &pairing->entries[position - 1] : NULL;

	if (entry == NULL)
		note_unpaired(pairing->findings, row);
	else
		pair(pairing, entry, has_keys_of(pairing, entry, row), row);
}

/* Keys that match have the same hash, so this finds the entry that a lookup would. */
bool
pairing_add_old_in_order(Pairing *pairing, TupleTableSlot *row)
{
	if (!pairing->is_in_order || pairing->next == pairing->entries + pairing->count ||
		!has_keys_of(pairing, pairing->next, row))
		return false;
	pair(pairing, pairing->next, true, row);
	return true;
}

/* Copies are the same byte for byte, so the first one's number stands for each that is needed. */
void
pairing_finish(Pairing *pairing)
{
	for (uint32 i = 0; i < pairing->count; i++)
	{
		const Entry *entry = &pairing->entries[i];
		int64 paired = entry->is_written ? 0 : entry->paired;

		pairing->findings->unchanged += paired;
		for (int64 copy = paired; copy < entry->copies; copy++)
			numbers_add(&pairing->findings->needed, entry->number);
	}
	ExecDropSingleTupleTableSlot(pairing->slot);
	MemoryContextDelete(pairing->context);
}
