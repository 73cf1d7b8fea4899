/*
 * label.h
 *		A run's interval, keys or values, in words.
 */
#ifndef BACKFILL_LABEL_H
#define BACKFILL_LABEL_H

#include "split/calendar/span.h"
#include "split/calendar/zone.h"
#include "split/piece.h"

extern char *label_of_interval(Span interval, Zone *zone);
extern char *label_of_piece(const Splitting *splitting, const Piece *piece);

#endif
