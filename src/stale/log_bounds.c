/*
 * log_bounds.c
 *		The positions that a partition's rows can have, for when they come or go all at once.
 *
 * This reads the catalogs and opens no table. TRUNCATE does not lock a partition's ancestors, and
 * must not come to wait for them because it is watched.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/partition.h"
#include "catalog/pg_am_d.h"
#include "catalog/pg_class.h"
#include "catalog/pg_partitioned_table.h"
#include "commands/defrem.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/syscache.h"

#include "stale/log.h"

/* The column's base type, if the table's partition key begins with it, in its usual order. */
static Oid
leading_key_type(Oid parent, const char *column)
{
	HeapTuple key = SearchSysCacheCopy1(PARTRELID, ObjectIdGetDatum(parent));
	AttrNumber number = get_attnum(parent, column);
	const oidvector *classes;
	bool is_null;
	Oid type;

	if (key == NULL || number == InvalidAttrNumber ||
		((Form_pg_partitioned_table) GETSTRUCT(key))->partattrs.values[0] != number)
		return InvalidOid;
	type = getBaseType(get_atttype(parent, number));
	classes = (const oidvector *) DatumGetPointer(
		SysCacheGetAttr(PARTRELID, key, Anum_pg_partitioned_table_partclass, &is_null));
	return classes->values[0] == GetDefaultOpClass(type, BTREE_AM_OID) ? type : InvalidOid;
}

static const PartitionBoundSpec *
read_bound(Oid partition)
{
	HeapTuple row = SearchSysCacheCopy1(RELOID, ObjectIdGetDatum(partition));
	bool is_null = true;
	Datum bound =
		row != NULL ? SysCacheGetAttr(RELOID, row, Anum_pg_class_relpartbound, &is_null) : 0;

	return is_null ? NULL : stringToNode(TextDatumGetCString(bound));
}

static Range
span_of_list(const List *values, Oid type)
{
	Range span = {PG_INT64_MAX, PG_INT64_MIN};
	ListCell *cell;

	foreach (cell, values)
	{
		const Const *value = lfirst_node(Const, cell);
		Range range = value->constisnull ? (Range){PG_INT64_MIN, PG_INT64_MIN}
										 : range_of_stored(value->constvalue, type);

		span = (Range){Min(span.low, range.low), Max(span.high, range.high)};
	}
	return span;
}

static Range
range_of_end(const List *datums, Oid type)
{
	const PartitionRangeDatum *end = linitial_node(PartitionRangeDatum, datums);

	return end->kind == PARTITION_RANGE_DATUM_VALUE
			   ? range_of_stored(castNode(Const, end->value)->constvalue, type)
			   : RANGE_ALL;
}

static Range
span_of_range(const PartitionBoundSpec *bound, Oid type)
{
	Range span = {range_of_end(bound->lowerdatums, type).low,
				  range_of_end(bound->upperdatums, type).high};

	/*
	 * The upper bound is exclusive, unless further columns of the key let rows share its value, or
	 * its position stands for the values just below it too.
	 */
	if (list_length(bound->upperdatums) == 1 && span.high != PG_INT64_MAX && span.high > span.low &&
		(line_of(type) >= LINE_INTEGER || span.high % 2 == 0))
		span.high--;
	return span;
}

static Range
span_within(Oid partition, Oid parent, const char *column)
{
	Oid type = leading_key_type(parent, column);
	const PartitionBoundSpec *bound = read_bound(partition);

	if (line_of(type) == LINE_NONE || bound == NULL || bound->is_default)
		return RANGE_ALL;
	if (bound->strategy == PARTITION_STRATEGY_LIST)
		return span_of_list(bound->listdatums, type);

	/* Between any two texts there are some with words, which have no position. */
	return line_of(type) == LINE_TEXT ? RANGE_ALL : span_of_range(bound, type);
}

Range
source_bounds_of(Oid partition, const char *time_column)
{
	Range bounds = RANGE_ALL;
	List *ancestors;
	ListCell *cell;

	if (time_column == NULL || !get_rel_relispartition(partition))
		return bounds;
	ancestors = get_partition_ancestors(partition);
	foreach (cell, ancestors)
	{
		Range span = span_within(partition, lfirst_oid(cell), time_column);

		bounds = (Range){Max(bounds.low, span.low), Min(bounds.high, span.high)};
		partition = lfirst_oid(cell);
	}
	return bounds;
}
