/*
 * pieces.h
 *		Pieces as arguments of the private SQL functions.
 */
#ifndef BACKFILL_API_PIECES_H
#define BACKFILL_API_PIECES_H

#include "nodes/pg_list.h"
#include "utils/array.h"
#include "utils/jsonb.h"

/* Make the first runs, a list of Slice *, those of these pieces. Returns the first, or NULL. */
extern Jsonb *sample_take_pieces(const List *sample, ArrayType *pieces);

#endif
