/*
 * reach.h
 *		What a run may read and write, and whether two runs can meet.
 *
 * A script's *reach* lists the tables that it touches, each with the limits that its conditions put
 * on the rows, as expressions of the markers. With one run's values those become an *extent*:
 * ranges of numbers, which are cheap to compare and mean the same in every backfill and time zone.
 *
 * Every answer errs on one side. What cannot be proved apart may meet.
 *
 * Reading a reach and evaluating it call functions that the SQL names. Do both in a transaction, as
 * the backfill's owner and in its TimeZone; never in the scheduler. Comparing calls nothing.
 */
#ifndef BACKFILL_REACH_H
#define BACKFILL_REACH_H

#include "statement/statement.h"

/* Further statements and checks are only parsed: 1 MB of short ones makes gigabytes of plans. */
#define MOST_ANALYZED 500

typedef struct Reach Reach;
typedef struct Extent Extent;

/* Reading. Each result is in the current memory context, and points to nothing outside itself. */

/*
 * Analyse the script and its checks under the asset's settings, with an active snapshot. That locks
 * its tables until the end of the transaction, and raises the error of a lock that cannot be had.
 */
extern Reach *reach_of_script(Script *script);

/* From names alone, with no lock: as if it read and wrote all of each table that it names. */
extern Reach *reach_of_names(Script *script);

/* A statement could not be analysed, as for want of a table. A later reading may know more. */
extern bool reach_is_provisional(const Reach *reach);

/* It has a CALL, a DO block or a volatile function of the user's, which may write any table. */
extern bool reach_hides_writes(const Reach *reach);

/* As text, which holds only in this database and version. Equal reaches give equal text. */
extern char *reach_to_text(const Reach *reach);
extern Reach *reach_from_text(const char *text);

/* What holds for all runs. A table is given by its schema-qualified name; NULL is none. */

/* The tables that it writes, as char *. */
extern List *reach_tables_written(const Reach *reach);

/* A table in which runs of the two could meet, whatever their values. They may be the same. */
extern const char *reaches_may_meet(const Reach *a, const Reach *b);

/* A table that every run of "filler" empties, whatever its interval, and that "reader" reads. */
extern const char *reach_refills_for(const Reach *filler, const Reach *reader);

/* One run. These never raise an error for a value: a limit that cannot be evaluated is no limit. */

extern Extent *reach_extent(Reach *reach, const Slice *slice);

/* Have an extent cover another of the same reach too, so that it meets whatever either does. */
extern void extent_widen(Extent *extent, const Extent *more);

/* A table in which both may write the same rows, or one may read rows that the other writes. */
extern const char *extents_meet(const Extent *a, const Extent *b);

/* With a side of -1 or 1, "b" also stands for all runs of its schedule before it, or after it. */
extern bool extents_meet_beyond(const Extent *a, const Extent *b, int side);

/* A table in which "reader" may read rows that "writer" writes. */
extern const char *extent_reads_from(const Extent *reader, const Extent *writer);

/*
 * How far from this run to look for runs of "other" that meet it: one that ends by the start of the
 * result, or starts at or after its end, does not. The result includes the run's own interval, is
 * just that if no other run can meet it, and may be up to twice too wide. An open side is
 * DT_NOBEGIN or DT_NOEND. Only the sides that are asked for are worked out.
 */
extern Slice extent_neighbourhood(const Extent *extent, Reach *other, bool before, bool after);

/*
 * The time that the run reads, with its own interval, for an upstream whose SQL is not known.
 * "tables" are those that the upstream writes. With NIL they are not known either, and every table
 * counts that the run does not write and reads with a limit in time.
 */
extern Slice extent_time_read(const Extent *extent, const List *tables);

/* What the run may read and write, in words: lines of char *. */
extern List *extent_describe(const Extent *extent);

/* What a run may write, in a form of fixed size that holds no pointer, for shared memory. */

#define SUMMARY_WRITES 16
#define SUMMARY_DIMENSIONS 4

typedef struct SummarizedWrite
{
	uint32 table; /* a hash of its name */
	bool only_adds;
	int dimension_count;
	uint32 dimensions[SUMMARY_DIMENSIONS]; /* likewise */
	int64 low[SUMMARY_DIMENSIONS];
	int64 high[SUMMARY_DIMENSIONS];
} SummarizedWrite;

/* All zeroes is a run that writes nothing. */
typedef struct WriteSummary
{
	int count; /* above SUMMARY_WRITES, it is taken to write every row of every table */
	SummarizedWrite writes[SUMMARY_WRITES];
} WriteSummary;

extern void extent_summarize(const Extent *extent, WriteSummary *summary);

/* May the two write the same rows? It cannot fail, so it may be called under a lightweight lock. */
extern bool summaries_meet(const WriteSummary *a, const WriteSummary *b);

#endif
