/*
 * arguments.h
 *		Reads the arguments of a function that SQL calls.
 */
#ifndef BACKFILL_ARGUMENTS_H
#define BACKFILL_ARGUMENTS_H

#include "fmgr.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/jsonb.h"

/* A text argument as a C string; NULL for NULL. */
static inline char *
text_argument(FunctionCallInfo fcinfo, int number)
{
	return PG_ARGISNULL(number) ? NULL : text_to_cstring(PG_GETARG_TEXT_PP(number));
}

static inline Jsonb *
jsonb_argument(FunctionCallInfo fcinfo, int number)
{
	return PG_ARGISNULL(number) ? NULL : PG_GETARG_JSONB_P(number);
}

/* A careless GRANT on all of the schema's functions must not let a role pass what it likes. */
static inline void
require_superuser(void)
{
	if (!superuser())
		ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE),
				errmsg("permission denied for a private function of backfill"));
}

#endif
