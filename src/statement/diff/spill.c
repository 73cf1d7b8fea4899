/*
 * spill.c
 *		Pairing old rows with new ones that do not fit in memory.
 *
 * As in a hash join, the rows of both sides are dealt out to partitions by their hashes, and each
 * partition is paired by itself. One that is still too large is dealt out again. That ends, since
 * rows with a single hash need the room of one. All partitions are tapes in one temporary file.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "executor/executor.h"
#include "miscadmin.h"
#include "utils/logtape.h"
#include "utils/memutils.h"

#include "statement/diff/spill.h"

#define FEWEST_PARTITIONS 8
#define MOST_PARTITIONS 256

/* What a tape has before each row. */
typedef struct Header
{
	uint64 hash;
	int64 number; /* of a new row */
	Size length;
} Header;

/* The new or the old rows of a partition. */
typedef struct Side
{
	LogicalTape *tape; /* NULL if there are none */
	uint64 rows;
} Side;

typedef struct Partition
{
	Side new;
	Side old;
	uint64 bytes; /* these three are of the new rows */
	uint64 last_hash;
	bool has_several_hashes;
} Partition;

struct Spill
{
	Findings *findings;
	LogicalTapeSet *tapes;
	int depth; /* how often these rows were dealt out before */
	int count;
	Partition partitions[FLEXIBLE_ARRAY_MEMBER];
};

/* A side, while it is read. */
typedef struct Reader
{
	Side *side;
	Header header;
	TupleTableSlot *row;
} Reader;

bool
spill_is_needless(uint64 bytes)
{
	return bytes <= Min((uint64) work_mem * 1024, MaxAllocSize);
}

/* A partition has a buffer for each side while it is written. */
static Spill *
make_spill(Findings *findings, LogicalTapeSet *tapes, int depth)
{
	int count = Max(FEWEST_PARTITIONS, Min(work_mem / (2 * BLCKSZ / 1024), MOST_PARTITIONS));
	Spill *spill = palloc0(offsetof(Spill, partitions) + count * sizeof(Partition));

	spill->findings = findings;
	spill->tapes = tapes;
	spill->depth = depth;
	spill->count = count;
	return spill;
}

Spill *
spill_begin(Findings *findings)
{
	return make_spill(findings, LogicalTapeSetCreate(false, NULL, -1), 0);
}

static Partition *
partition_of(Spill *spill, uint64 hash)
{
	uint64 fraction = hash_stir(hash, hash_stir(0, spill->depth + 1)) >> 32;

	return &spill->partitions[(fraction * spill->count) >> 32];
}

/* Returns the row's length. */
static Size
write_row(const Spill *spill, Side *side, Header header, TupleTableSlot *row)
{
	bool is_copy;
	MinimalTuple tuple = ExecFetchSlotMinimalTuple(row, &is_copy);

	if (side->rows++ == 0)
		side->tape = LogicalTapeCreate(spill->tapes);
	header.length = tuple->t_len;
	LogicalTapeWrite(side->tape, &header, sizeof(header));
	LogicalTapeWrite(side->tape, tuple, header.length);
	if (is_copy)
		heap_free_minimal_tuple(tuple);
	return header.length;
}

void
spill_add_new(Spill *spill, uint64 hash, int64 number, TupleTableSlot *row)
{
	Partition *partition = partition_of(spill, hash);

	partition->has_several_hashes |= partition->new.rows > 0 && partition->last_hash != hash;
	partition->last_hash = hash;
	partition->bytes +=
		write_row(spill, &partition->new, (Header){.hash = hash, .number = number}, row);
}

void
spill_add_old(Spill *spill, uint64 hash, TupleTableSlot *row)
{
	write_row(spill, &partition_of(spill, hash)->old, (Header){.hash = hash}, row);
}

static void
read_bytes(LogicalTape *tape, void *place, Size length)
{
	if (LogicalTapeRead(tape, place, length) != length)
		ereport(ERROR, (errcode(ERRCODE_DATA_CORRUPTED),
						errmsg("a temporary file of rows to compare ends too soon")));
}

static Reader
read_side(Side *side, TupleDesc type)
{
	return (Reader){.side = side, .row = MakeSingleTupleTableSlot(type, &TTSOpsMinimalTuple)};
}

/* After the last row it frees the reader and the tape. */
static bool
read_row(Reader *reader)
{
	Side *side = reader->side;
	MinimalTuple tuple;

	CHECK_FOR_INTERRUPTS();
	if (side->rows == 0)
	{
		ExecDropSingleTupleTableSlot(reader->row);
		if (side->tape != NULL)
			LogicalTapeClose(side->tape);
		return false;
	}
	side->rows--;
	read_bytes(side->tape, &reader->header, sizeof(Header));
	tuple = palloc(reader->header.length);
	read_bytes(side->tape, tuple, reader->header.length);
	ExecStoreMinimalTuple(tuple, reader->row, true);
	return true;
}

static void
pair_in_memory(Findings *findings, Partition *partition, uint64 hashes)
{
	Pairing *pairing = pairing_begin(findings, hashes, true);

	for (Reader new = read_side(&partition->new, findings->new_type); read_row(&new);)
		pairing_add_new(pairing, new.header.hash, new.header.number, new.row);
	for (Reader old = read_side(&partition->old, findings->old_type); read_row(&old);)
		pairing_add_old(pairing, old.header.hash, old.row);
	pairing_finish(pairing);
}

static Spill *
deal_again(const Spill *spill, Partition *partition)
{
	Findings *findings = spill->findings;
	Spill *finer = make_spill(findings, spill->tapes, spill->depth + 1);

	for (Reader new = read_side(&partition->new, findings->new_type); read_row(&new);)
		spill_add_new(finer, new.header.hash, new.header.number, new.row);
	for (Reader old = read_side(&partition->old, findings->old_type); read_row(&old);)
		spill_add_old(finer, old.header.hash, old.row);
	return finer;
}

/* This frees the tape's buffer. It gets another when it is read. */
static void
stop_writing(const Side *side)
{
	if (side->tape != NULL)
		LogicalTapeRewindForRead(side->tape, BLCKSZ);
}

static void
pair_partitions(Spill *spill)
{
	check_stack_depth();
	for (int i = 0; i < spill->count; i++)
	{
		stop_writing(&spill->partitions[i].new);
		stop_writing(&spill->partitions[i].old);
	}
	for (int i = 0; i < spill->count; i++)
	{
		Partition *partition = &spill->partitions[i];

		if (!partition->has_several_hashes)
			pair_in_memory(spill->findings, partition, 1);
		else if (spill_is_needless(partition->bytes + pairing_overhead(partition->new.rows)))
			pair_in_memory(spill->findings, partition, partition->new.rows);
		else
			pair_partitions(deal_again(spill, partition));
	}
	pfree(spill);
}

void
spill_finish(Spill *spill)
{
	LogicalTapeSet *tapes = spill->tapes;

	pair_partitions(spill);
	LogicalTapeSetClose(tapes);
}
