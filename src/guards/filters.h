/*
 * filters.h
 *		How a part of a statement picks rows by time markers.
 */
#ifndef BACKFILL_FILTERS_H
#define BACKFILL_FILTERS_H

#include "guards/comparison.h"

typedef enum PartKind
{
	PART_SOURCE,  /* the source of a MERGE or a REPLACE, or a whole plain statement */
	PART_REMOVAL, /* picks target rows to go: REPLACE WHERE, BY SOURCE, a DELETE with a refill */
	PART_OTHER
} PartKind;

typedef struct Part
{
	PartKind kind;
	int offset;        /* where it starts in text->sql */
	Node *tree;        /* raw; may be NULL */
	List *comparisons; /* of Comparison */
	List *terms;       /* of Term: those outside the comparisons */
	bits32 builtins;   /* a bit for each of its time markers */
	int sides;         /* if it is a condition, those on which it is bounded */
} Part;

typedef struct FilterReader FilterReader;

/* One reader takes the parts of one statement, the source first. The analysis may be NULL. */
extern FilterReader *filters_begin(const Statement *statement, const AnalyzedStatement *analysis,
								   Oid target);

/* Fill in the part from a raw tree of "sql", which may be NULL. */
extern void filters_read(FilterReader *reader, Part *part, Node *tree, const SqlText *sql);

/* The first of its terms that have the finest grain, or NULL if it has no time marker. */
extern const Term *part_finest_term(const Part *part);

#endif
