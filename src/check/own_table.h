/*
 * own_table.h
 *		What SQL must not do to the table whose keys its batches go by.
 */
#ifndef BACKFILL_OWN_TABLE_H
#define BACKFILL_OWN_TABLE_H

#include "reach/flow.h"

/* Refuse a statement that adds rows to it or changes their keys. */
extern void own_table_check(const Flow *flow);

#endif
