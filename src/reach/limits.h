/*
 * limits.h
 *		The inside of a reach: tables, and limits on their rows.
 *
 * Every value that can be limited has a *position*, an int64 that rises with it: a date's number of
 * days, a timestamp's microseconds, the digits of a text. A limit is a formula that gives a
 * range of positions for a run. evaluate.c has both.
 */
#ifndef BACKFILL_LIMITS_H
#define BACKFILL_LIMITS_H

#include "access/stratnum.h"
#include "nodes/execnodes.h"

#include "markers/markers.h"
#include "reach/reach.h"

/* The numbers of Params in expressions: a built-in marker, its text, and a function's argument. */
#define PARAM_OF(builtin) ((int) (builtin) + 1)
#define TEXT_PARAM_OF(builtin) (BUILTIN_NONE + PARAM_OF(builtin))
#define ARGUMENT_PARAM TEXT_PARAM_OF(BUILTIN_NONE)
#define BUILTIN_OF(param) ((Builtin) (((param) -1) % BUILTIN_NONE))

/* A field's Param is past them all, and past those of params (analysis.c). */
#define FIELD_PARAM(kind, column) ((1 << 24) + ((int) (kind) << 12) + (column))
#define FIELD_KIND_OF(param) ((FieldKind) (((param) >> 12) & 0xFFF))
#define FIELD_COLUMN_OF(param) ((param) &0xFFF)

/* Types whose values have positions. Those from LINE_INTEGER on can be had back from them. */
typedef enum Line
{
	LINE_NONE,
	LINE_TEXT,
	LINE_FRACTION,
	LINE_INTEGER,
	LINE_DATE,
	LINE_LOCAL,
	LINE_INSTANT
} Line;

/* How far apart the positions of 1 and 2 are as fractions, and those of two days as texts. */
#define FRACTION_UNIT 2000
#define TEXT_DAY_UNIT INT64CONST(2000000000)

/* Both ends are inclusive, so it is empty if low > high. */
typedef struct Range
{
	int64 low;  /* PG_INT64_MIN if open */
	int64 high; /* PG_INT64_MAX if open */
} Range;

/* Clocks change on the hour or the half hour, and by an hour at most. */
#define HALF_HOUR (USECS_PER_HOUR / 2)

#define RANGE_ALL ((Range){PG_INT64_MIN, PG_INT64_MAX})

typedef enum LimitKind
{
	LIMIT_VALUE,    /* it is "expr" */
	LIMIT_COMPARE,  /* it stands in that "strategy" to something within the one part */
	LIMIT_ALL,      /* it is within every part */
	LIMIT_ANY,      /* it is within some part */
	LIMIT_IMAGE,    /* it is the monotonic function "expr" of something within the part */
	LIMIT_PREIMAGE, /* that function of it is within the part */
	LIMIT_SAMPLED,  /* it is any function "expr" of something within a short part */
	LIMIT_BATCH,    /* it is a key of the run's batch, and so of no other run's */
	LIMIT_MARK      /* it is the run's value in the column of for_each that "strategy" numbers */
} LimitKind;

typedef struct RowLimit
{
	LimitKind kind;
	Oid type;     /* of what it limits */
	int strategy; /* also, if sampled, whether a sample in each hour is enough */
	Node *expr;
	List *parts;      /* of RowLimit */
	uint32 markers;   /* a bit for each Builtin that it or a part uses */
	bool rises;       /* neither end of its range falls if an interval's start or end is later */
	bool is_plain;    /* it only compares markers, so evaluating it cannot fail */
	ExprState *state; /* once it has been evaluated */
} RowLimit;

/* A column, or an expression of columns, that is limited in time, or by key or value. */
typedef struct Dimension
{
	char *name; /* equal names are the same thing, in any backfill */
	RowLimit *limit;
	List *columns; /* by key or value, their names as String nodes. Only a flow has them */
} Dimension;

typedef enum AccessKind
{
	ACCESS_READ,
	ACCESS_ADD,    /* the rows that an INSERT makes, or that an UPDATE leaves */
	ACCESS_CHANGE, /* the rows that are updated or deleted */
	ACCESS_CLEAR   /* the same, where they are deleted whatever the run's interval */
} AccessKind;

/* Some rows of a table: those that are within the limits of every dimension. */
typedef struct Access
{
	AccessKind kind;
	char *table;      /* qualified; of a partition or a child, its root */
	List *dimensions; /* of Dimension */
} Access;

struct Reach
{
	List *accesses;
	bool is_provisional;
	bool hides_writes;
};

struct Extent
{
	const List *accesses;
	Slice slice;
	Range **ranges; /* for each access, one for each of its dimensions */
};

/* evaluate.c */
extern Line line_of(Oid type);
extern int64 position_of(Datum value, Oid type);
extern Range range_of_stored(Datum value, Oid type); /* under any settings; all, if it has none */
extern Datum value_at(int64 position, Oid type);
extern int64 half_hour_beside(int64 time, int n);
extern Range limit_range(RowLimit *limit, const Slice *slice);
extern Extent *accesses_extent(const List *accesses, const Slice *slice);

/* meeting.c. May the two accesses, each in its run, have a row in common? */
extern bool accesses_meet(Access *a, const Slice *run_a, Access *b, const Slice *run_b);

/* in_time.c */
extern TimestampTz time_of_position(int64 position, Oid type, bool at_end, TimestampTz near);

/* expressions.c */
extern Node *expression_bare(Node *node);
extern Node *without_casts(Node *node);
extern bool expression_is_evaluable(Node *node);
extern bool expression_is_monotonic(Node *node);
extern bool expression_keeps_for_an_hour(Node *node);
extern Bitmapset *numbers_in(Node *node);
extern uint32 expression_markers(Node *node);

#endif
