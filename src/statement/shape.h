/*
 * shape.h
 *		What is worked out once about a MERGE or a REPLACE, and kept until the catalogs change.
 */
#ifndef BACKFILL_SHAPE_H
#define BACKFILL_SHAPE_H

#include "invalidations.h"
#include "statement/diff/comparison.h"
#include "statement/source_rows.h"
#include "statement/target.h"

/* What a star of a MERGE stands for. */
typedef struct Star
{
	const MergeClause *clause;
	List *columns; /* quoted */
	List *values;  /* the source's value for each, as SQL */
} Star;

typedef struct Shape
{
	MemoryContext context;
	Invalidations invalidations; /* when it was built */
	Oid user;

	Target *target;
	RowLayout layout;
	bool is_by_key;  /* the runs are batches of a table's keys */
	bool may_skip;   /* unchanged rows need not be written */
	bool needs_with; /* the statement's conditions or actions name one of its WITH queries */

	DiffLayout diff; /* if it may skip */

	/* MERGE */
	bool stored;             /* otherwise each step has the source's own text */
	const char *source_name; /* quoted; NULL for a join without an alias */
	List *stars;             /* of Star */
	const Star *compared;    /* the first UPDATE SET *, by whose columns rows are compared */
	bool may_scan;           /* rows can be compared without a join; see merge_compare.c */

	/*
	 * REPLACE. The stored columns are those that are written, then constant defaults, and then any
	 * of the query's own that ON needs as they were before their casts.
	 */
	List *columns;        /* those that are written, quoted */
	List *query_columns;  /* for ON: the stored column that has each of the query's, from 0 */
	List *filled_columns; /* as in AnalyzedStatement */
	const Query *match;   /* likewise */
	bool checks_source;   /* the predicate can be tested before the rows are inserted */
} Shape;

/* Completes a shape that has its target, and its layout's name and source columns. */
typedef void (*ShapeBuilder)(Shape *shape, const Execution *execution, const Query *source);

/* Locks the target and the source's tables. When only analysing, it also reports those two. */
extern const Shape *shape_get(Execution *execution, const SqlText *source, ShapeBuilder build);

extern void merge_build_shape(Shape *shape, const Execution *execution, const Query *source);
extern void replace_build_shape(Shape *shape, const Execution *execution, const Query *source);

/* Does a second evaluation under the same snapshot give the same rows, with no side effects? */
extern bool with_is_repeatable(const Query *source);

/* Does the range name one of the queries of the statement's WITH clause? */
extern bool range_names_with_query(const Statement *statement, TokenRange range,
								   const Query *source);

/* Does the range have a name such as schema.table.column, which an alias cannot stand in for? */
extern bool range_has_long_name(const Statement *statement, TokenRange range);

/*
 * Add to the layout a key for each equality in the condition between a column of the target and
 * one of the source. "join" is the query that has the condition, and writes the target.
 */
extern void shape_find_keys(Shape *shape, const Query *join, Node *condition);

/* Finish a key that equals this column of the target. */
extern void key_set_column(Key *key, const Shape *shape, AttrNumber number);

#endif
