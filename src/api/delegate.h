/*
 * delegate.h
 *		From a call of backfill_x to backfill_catalog.do_x.
 */
#ifndef BACKFILL_DELEGATE_H
#define BACKFILL_DELEGATE_H

#include "fmgr.h"
#include "nodes/pg_list.h"
#include "tcop/dest.h"
#include "utils/tuplestore.h"

/* Returns what store_execute does. */
extern List *delegate_call(FunctionCallInfo fcinfo, DestReceiver *receiver);

/* Add its rows, which must have this type, to a store. */
extern void delegate_into(FunctionCallInfo fcinfo, Tuplestorestate *store, TupleDesc type);

/* For a function that returns one value. */
extern Datum delegate_scalar(FunctionCallInfo fcinfo);

#endif
