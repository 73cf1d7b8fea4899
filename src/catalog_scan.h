/*
 * catalog_scan.h
 *		Reading rows of a system catalog that none of the server's caches can find.
 */
#ifndef BACKFILL_CATALOG_SCAN_H
#define BACKFILL_CATALOG_SCAN_H

#include "access/htup.h"
#include "access/tupdesc.h"

/* The rows in which a column equals a value. */
typedef struct CatalogSearch
{
	Oid catalog;
	Oid index; /* or InvalidOid */
	AttrNumber column;
	RegProcedure equality;
	Datum value;
} CatalogSearch;

/* The row lasts only until this returns. */
typedef void (*CatalogVisitor)(void *arg, HeapTuple row, TupleDesc columns);

extern void catalog_scan(CatalogSearch search, CatalogVisitor visit, void *arg);

/* Of the pg_trigger rows of a table, which need not be locked. */
extern void catalog_scan_triggers(Oid relid, CatalogVisitor visit, void *arg);

#endif
