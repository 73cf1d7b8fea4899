/*
 * uncaptured.h
 *		What keep_undo and backfill_diff would miss of a script's writes.
 */
#ifndef BACKFILL_UNCAPTURED_H
#define BACKFILL_UNCAPTURED_H

#include "guards/guards.h"

/* Refuse the statements whose own writes would be missed, and add warnings about other writes. */
extern void uncaptured_check(Review *review);

#endif
