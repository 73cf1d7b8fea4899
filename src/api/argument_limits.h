/*
 * argument_limits.h
 *		Refuses arguments that are too large, before anything copies or reads them.
 */
#ifndef BACKFILL_ARGUMENT_LIMITS_H
#define BACKFILL_ARGUMENT_LIMITS_H

#include "fmgr.h"

/* The names and the types are those that the called function declares. */
extern void check_argument_limits(FunctionCallInfo fcinfo, char **names, const Oid *types);

#endif
