/*
 * renumbering.h
 *		A statement that matches rows by a column which it lets the table number anew.
 */
#ifndef BACKFILL_RENUMBERING_H
#define BACKFILL_RENUMBERING_H

#include "statement/parse.h"

/* A doubt about such a statement, or NULL. The analysis may be NULL. */
extern char *renumbering_doubt(const Statement *statement, const AnalyzedStatement *analysis);

#endif
