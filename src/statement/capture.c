/*
 * capture.c
 *		Collecting the rows that users' top-level statements change.
 */
#include "postgres.h"

#include "statement/capture.h"

void
capture_query(QueryDesc *query)
{
}

void
capture_group_end(EState *estate)
{
}
