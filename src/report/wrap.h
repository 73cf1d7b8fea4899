/*
 * wrap.h
 *		Fits text to a terminal.
 */
#ifndef BACKFILL_WRAP_H
#define BACKFILL_WRAP_H

#include "nodes/pg_list.h"

extern List *wrap_text(const char *label, const char *body, int max_lines);

#endif
