/*
 * layout.c
 *		The columns that saved rows have, and how they fit the table as it is now.
 *
 * They fit if each column is still there, under any name, with the same type. They say nothing of a
 * column that has been added since, so an undo neither compares nor sets it.
 */
#include "postgres.h"

#include "access/relation.h"
#include "mb/pg_wchar.h"
#include "utils/builtins.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"

#include "statement/target.h"
#include "store/record.h"
#include "undo/layout.h"
#include "undo/reference.h"

PG_FUNCTION_INFO_V1(backfill_check_fit);

static LayoutColumn *
column_at(TupleDesc type, int offset)
{
	Form_pg_attribute attribute = TupleDescAttr(type, offset);
	LayoutColumn *column = palloc(sizeof(LayoutColumn));

	*column = (LayoutColumn){offset, format_of(attribute->atttypid, attribute->atttypmod)};
	return column;
}

static void
set_columns(Record *record, const Layout *layout, TupleDesc type)
{
	Oid reference_type = get_atttype(RelationGetRelid(record->relation),
									 get_attnum(RelationGetRelid(record->relation), "target"));
	Datum *references = palloc(type->natts * sizeof(Datum));
	List *names = NIL;
	List *types = NIL;
	ListCell *cell;

	foreach (cell, layout->saved)
	{
		const LayoutColumn *column = lfirst(cell);

		references[foreach_current_index(cell)] =
			reference_to_datum((Reference){layout->relid, (AttrNumber) (column->offset + 1)});
		names = lappend(names, NameStr(TupleDescAttr(type, column->offset)->attname));
		types = lappend(types, pstrdup(column->format->description));
	}
	record_set(record, COLUMN_columns,
			   PointerGetDatum(construct_array(references, list_length(names), reference_type,
											   sizeof(int64), FLOAT8PASSBYVAL, TYPALIGN_DOUBLE)));
	record_set(record, COLUMN_column_names, PointerGetDatum(texts_to_array(names)));
	record_set(record, COLUMN_column_types, PointerGetDatum(texts_to_array(types)));
}

Layout *
layout_store(int64 backfill_id, int64 change_set_id, int position, Oid relid, TupleDesc type)
{
	Layout *layout = palloc(sizeof(Layout));
	Record record;

	*layout = (Layout){.relid = relid, .encoding = GetDatabaseEncoding()};
	for (int i = 0; i < type->natts; i++)
	{
		if (!TupleDescAttr(type, i)->attisdropped)
			layout->saved = lappend(layout->saved, column_at(type, i));
	}

	record_open(&record, TABLE_SAVED_TABLE, RowExclusiveLock);
	record_set(&record, COLUMN_backfill_id, Int64GetDatum(backfill_id));
	record_set(&record, COLUMN_change_set_id, Int64GetDatum(change_set_id));
	record_set(&record, COLUMN_position, Int32GetDatum(position));
	record_set(&record, COLUMN_target, reference_to_datum((Reference){.table = relid}));
	record_set(&record, COLUMN_target_name, CStringGetTextDatum(table_qualified_name(relid)));
	record_set(&record, COLUMN_encoding, CStringGetTextDatum(GetDatabaseEncodingName()));
	set_columns(&record, layout, type);
	record_insert(&record);
	record_close(&record);
	return layout;
}

static void
refuse_column(Relation table, const char *column, const char *what, const char *hint)
{
	ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
			errmsg("the saved rows no longer fit table %s: column \"%s\" %s",
				   table_qualified_name(RelationGetRelid(table)), column, what),
			hint != NULL ? errhint("%s", hint) : 0);
}

static LayoutColumn *
find_column(Relation table, Reference reference, const char *name, const char *description)
{
	TupleDesc type = RelationGetDescr(table);
	int offset = reference.column - 1;
	LayoutColumn *column;

	if (reference.table != RelationGetRelid(table) || offset < 0 || offset >= type->natts ||
		TupleDescAttr(type, offset)->attisdropped)
		refuse_column(table, name, "has been dropped", NULL);
	column = column_at(type, offset);
	if (strcmp(column->format->description, description) != 0)
		refuse_column(table, NameStr(TupleDescAttr(type, offset)->attname),
					  psprintf("was of type %s, and is now of type %s", description,
							   column->format->description),
					  "They will fit again if its type is changed back.");
	return column;
}

static List *
find_saved_columns(Relation table, const Row *stored)
{
	List *names = row_texts(stored, "column_names");
	List *descriptions = row_texts(stored, "column_types");
	bool is_null;
	ArrayIterator references =
		array_create_iterator(DatumGetArrayTypeP(row_datum(stored, "columns", &is_null)), 0, NULL);
	List *columns = NIL;
	ListCell *name;
	ListCell *description;

	forboth (name, names, description, descriptions)
	{
		Datum reference;

		if (!array_iterate(references, &reference, &is_null) || is_null)
			elog(ERROR, "saved column \"%s\" has no reference", (char *) lfirst(name));
		columns = lappend(columns, find_column(table, reference_from_datum(reference), lfirst(name),
											   lfirst(description)));
	}
	return columns;
}

static Bitmapset *
find_added_columns(TupleDesc type, const List *saved)
{
	Bitmapset *added = NULL;
	ListCell *cell;

	for (int i = 0; i < type->natts; i++)
	{
		if (!TupleDescAttr(type, i)->attisdropped)
			added = bms_add_member(added, i + 1);
	}
	foreach (cell, saved)
		added = bms_del_member(added, ((const LayoutColumn *) lfirst(cell))->offset + 1);
	return added;
}

Layout *
layout_load(const Row *stored, LOCKMODE lock)
{
	bool is_null;
	Reference target = reference_from_datum(row_datum(stored, "target", &is_null));
	Relation table = OidIsValid(target.table) ? try_relation_open(target.table, lock) : NULL;
	Layout *layout = palloc(sizeof(Layout));

	if (table == NULL)
		ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
				errmsg("the saved rows are of table %s, which has been dropped",
					   row_text(stored, "target_name")));
	*layout = (Layout){.relid = target.table,
					   .saved = find_saved_columns(table, stored),
					   .encoding = pg_char_to_encoding(row_text(stored, "encoding")),
					   .is_restored = target.is_restored};
	if (!PG_VALID_BE_ENCODING(layout->encoding))
		elog(ERROR, "saved rows have the unknown encoding \"%s\"", row_text(stored, "encoding"));
	layout->added = find_added_columns(RelationGetDescr(table), layout->saved);
	relation_close(table, NoLock);
	return layout;
}

Datum
backfill_check_fit(PG_FUNCTION_ARGS)
{
	(void) layout_load(row_from_datum(PG_GETARG_DATUM(0)), AccessShareLock);
	PG_RETURN_VOID();
}
