/*
 * operands.h
 *		What analysis found out about the types on both sides of a statement's operators.
 */
#ifndef BACKFILL_OPERANDS_H
#define BACKFILL_OPERANDS_H

#include "statement/parse.h"

typedef enum TimeType
{
	TIME_TYPE_NONE, /* or not known */
	TIME_TYPE_DATE,
	TIME_TYPE_WHOLE_SECONDS, /* timestamp(0), with or without a zone */
	TIME_TYPE_TIMESTAMP
} TimeType;

/* Of an analysed expression. A date stays one when it is cast to a timestamp. */
extern TimeType time_type_of(Node *expression);

typedef struct Operands Operands;

/* The analysis may be NULL. */
extern Operands *operands_collect(const Statement *statement, const AnalyzedStatement *analysis);

/* The type on one side of the operator or function at that offset in text->sql. */
extern TimeType operands_type(const Operands *operands, int offset, bool right);

/* The type of a table's column. Neither has to exist. */
extern TimeType time_type_of_column(Oid table, const char *column);

#endif
