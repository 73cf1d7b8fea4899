/*
 * row_json.h
 *		A row as jsonb, made without running any code of users.
 */
#ifndef BACKFILL_ROW_JSON_H
#define BACKFILL_ROW_JSON_H

#include "undo/row_match.h"

/* Dropped columns are left out. It leaks into the current memory context. */
extern Datum row_as_jsonb(TupleDesc type, RowValues row);

#endif
