/*
 * changes.h
 *		Rows that have changed, and the part of a reach that may depend on them.
 */
#ifndef BACKFILL_REACH_CHANGES_H
#define BACKFILL_REACH_CHANGES_H

#include "reach/limits.h"

/* Tables as char *: all that it reads or writes, and those that each run empties. */
extern List *reach_tables_touched(const Reach *reach);
extern List *reach_tables_emptied(const Reach *reach);

/* Each run empties all the tables that it writes, so only the last one counts. */
extern bool reach_replaces_all(const Reach *reach);

/*
 * What a run may write, as a list of char * that can be stored. "staged" are the tables that some
 * asset of its pipeline empties in each run.
 */
extern List *extent_writes_to_texts(const Reach *reach, const Extent *extent, const List *staged);

/* The ways in which an asset may depend on some changed rows. */
typedef struct Exposure
{
	Extent *change;
	List *compared;    /* the indexes of those of its accesses that are compared with the change */
	bool is_touched;   /* it has some access to a changed table, compared or not */
	bool is_unlimited; /* a compared one has no limit in common with the change */
	bool is_erratic;   /* a compared one has a limit that does not rise with the interval */
	bool is_staged;    /* it reads a table that holds only what the same run has put there */
	bool reads_staged_by_time; /* and limits those rows */
	bool is_hidden;            /* other rows may have changed too */
} Exposure;

/* With "only_limited_reads", no other access is compared. */
extern Exposure exposure_to_writes(const Reach *reach, const List *texts, bool shares_staging,
								   bool only_limited_reads);

/* "column" is NULL if the rows may be any. */
extern Exposure exposure_to_source(const Reach *reach, char *table, char *column, Range range);

/* Of a run's extent, the part that is compared. */
extern Extent exposure_within(const Exposure *exposure, const Extent *extent);

#endif
