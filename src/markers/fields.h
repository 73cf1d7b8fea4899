/*
 * fields.h
 *		The markers whose values come from a run's keys, or from its row of for_each.
 */
#ifndef BACKFILL_FIELDS_H
#define BACKFILL_FIELDS_H

#include "markers/markers.h"
#include "split/piece.h"

/* Lists of Marker *: those that users can name, and those that :in_batch is written with. */
extern List *fields_named(const Splitting *splitting);
extern List *fields_hidden(const Splitting *splitting);

/* A field's value as text, or NULL for null. */
extern const char *field_text(const Marker *marker, const Piece *piece);

/*
 * The SQL that a key marker stands for, and in "number" the n of one $n in it. "qualifier" is "",
 * or for :in_batch a table's name and a dot.
 */
extern char *field_sql(MarkerSet *set, const Marker *marker, const char *qualifier, int *number);

#endif
