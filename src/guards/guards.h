/*
 * guards.h
 *		SQL that would lose data and report success, or is probably not what was meant.
 *
 * The guards evaluate a statement's limits (src/reach/) for a backfill's first runs, and compare
 * the ranges. What they are sure of is refused, and the rest is a *doubt*: a warning of wrong rows.
 */
#ifndef BACKFILL_GUARDS_H
#define BACKFILL_GUARDS_H

#include "reach/flow.h"

#define GUARD_UNBOUNDED_DELETE "unbounded_delete"
#define GUARD_GRAIN "grain"
#define GUARD_END_BOUND "end_bound"
#define HALF_OPEN_BOUNDS ">= :interval_start AND < :interval_end"

/* Neighbours differ, as at the end of a month, so a few pairs of them are tried. */
#define PAIRS 3

#define INCLUSIVE_END_MARKERS                                                                      \
	(1 << BUILTIN_END_DATE | 1 << BUILTIN_END_DATE_NODASH | 1 << BUILTIN_END_DATETIME |            \
	 1 << BUILTIN_END_TIMESTAMP)
#define END_MARKERS (INCLUSIVE_END_MARKERS | 1 << BUILTIN_INTERVAL_END)

/* The ends of a range, as bits. */
#define SIDE_LOW 1
#define SIDE_HIGH 2
#define BOTH_SIDES (SIDE_LOW | SIDE_HIGH)

/* How SQL is going to be used. */
typedef struct ScriptUse
{
	RunValues first; /* the first run */
	int64 runs;      /* how many there are */
	List *sample;    /* the first ones, as Slice * */
	Slice longest;   /* if it is known; under "0 * * * mon-fri" it may be the 120th */
	bool depends_on_past;
	bool newest_first;
	bool is_captured;    /* by keep_undo or backfill_diff */
	bool is_lenient;     /* guards warn where they would refuse */
	List *allow;         /* names of guards to switch off, as char * */
	bool after_upstream; /* an earlier asset may yet create the objects that the SQL names */
} ScriptUse;

typedef struct Review
{
	const ScriptUse *use;
	const MarkedText *text;
	List *flows;    /* of the statements, without the checks */
	List *analyses; /* for each, its AnalyzedStatement, or NULL where that is left to the run */
	List *check_flows;
	List *allowed;       /* from guards_allowed */
	const Flow *excused; /* the last statement for which "allow" has silenced a guard */
	List *warnings;      /* of char *, each with its remedy */
	List *doubts;        /* likewise */
} Review;

typedef enum Certainty
{
	UNFOUNDED,
	LIKELY,
	CERTAIN
} Certainty;

/* What a guard has against a statement. */
typedef struct Objection
{
	const char *guard;
	Certainty certainty;
	int offset; /* in text->sql, or -1 */
	const char *message;
	const char *detail;
	const char *remedy;
} Objection;

/* guards.c */
extern List *guards_allowed(const List *allow);
extern bool guard_is_allowed(const Review *review, const char *guard);
extern void guards_apply(Review *review);
extern void guard_object(Review *review, const Flow *flow, Objection objection);
extern List *messages_add(List *messages, char *message);

/* The sides, of SIDE_LOW and SIDE_HIGH, on which one fact may bound a scan. */
typedef int (*SidesOfFact)(const Fact *fact, const TableScan *scan);

/* sources.c */
extern Slice review_run(const Review *review, int index);
extern Slice run_after(Slice run);
extern Range dimension_range(const Access *access, int dimension, Slice run);
extern int find_dimension(const Access *access, const char *name);
extern bool access_is_closed(const Access *access, Slice run);
extern bool access_is_same(const Access *access, Slice a, Slice b);
extern int access_exceeds(const Access *wide, const Access *narrow, Slice run, int least);
extern bool access_meets_itself(Access *access, Slice a, Slice b);
extern bool scan_feeds(const Flow *flow, const TableScan *scan);
extern Certainty scan_is_lookup(const Flow *flow, const TableScan *scan);
extern List *main_sources(const Flow *flow, Slice run, Certainty *certainty);
extern Certainty sources_are_apart(const Flow *flow, Slice a, Slice b);
extern bool scan_is_understood(const TableScan *scan, Slice run);
extern Certainty limits_are_whole(const Flow *flow, Slice run);
extern Node *value_of_key(const Flow *flow, int key);
extern Flow *refill_of(const Review *review, const Flow *flow, const char *table);
extern int sides_bounded_by(SidesOfFact sides_of, const List *facts, const TableScan *scan);
extern bool access_is_of(const Access *access, const char *table);
extern bool flow_has_access(const Flow *flow, const char *table, AccessKind kind);
extern bool script_has_access(const Review *review, const Flow *after, const char *table,
							  AccessKind kind);
extern bool flow_is_temporary(const Flow *flow);
extern bool is_stamped(const Flow *flow);
extern bool flow_appends(const Review *review, const Flow *flow);
extern bool has_time_marker(const Statement *statement, TokenRange range);
extern bool script_hides_markers(const Review *review);
extern bool expression_shifts(Node *node);
extern int expression_offset(Node *node);
extern int marker_offset(const RowLimit *limit);
extern const char *marker_at(const Review *review, int offset);

/* confinement.c */
extern const Splitting *review_splitting(const Review *review);
extern bool range_has_field(const MarkedText *text, TokenRange range);
extern bool facts_have_field(const List *facts);
extern int sides_bounded_by_fields(const TableScan *scan);
extern bool scan_may_vary(const TableScan *scan);
extern bool scan_may_be_confined(const TableScan *scan);
extern bool has_confined_source(const Flow *flow);
extern bool misses_its_batch(const Flow *flow);

extern void guard_end_bound(Review *review, Flow *flow);
extern void guard_removals(Review *review, Flow *flow);
extern void guard_overwrites(Review *review, Flow *flow);
extern void guard_repeats(Review *review, Flow *flow);
extern bool removal_is_of_staging(const Review *review, const Flow *refill, bool by_routines);
extern void guard_pieces(Review *review);
extern void guard_piece_removals(Review *review, Flow *flow);
extern void guard_gaps(Review *review);
extern void warnings_collect(Review *review);
extern char *warn_of_newest_first(const Review *review, const Flow *flow);
extern List *warn_of_full_scans(const Flow *flow, const AnalyzedStatement *analysis);

#endif
