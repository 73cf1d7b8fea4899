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

	/* The columns that a star or a REPLACE writes, quoted, and the source's value for each. */
	List *columns;
	List *values;

	DiffLayout diff; /* if it may skip */

	/* MERGE */
	bool stored;             /* otherwise each step has the source's own text */
	const char *source_name; /* quoted; NULL for a join without an alias */
	bool may_scan;           /* rows can be compared without a join; see merge_compare.c */

	/* REPLACE. Stored columns beyond those that are written hold constant defaults. */
	List *filled_columns; /* as in AnalyzedStatement */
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

/* Finish a key that equals this column of the target. */
extern void key_set_column(Key *key, const Shape *shape, AttrNumber number);

#endif
