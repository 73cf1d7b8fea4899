/*
 * row_json.c
 *		A row as jsonb, made without running any code of users.
 *
 * to_jsonb calls a type's cast to json, which the type's owner can create at any moment, and which
 * would run with the reader's privileges. So it is given only values of built-in types. We take
 * apart the arrays and composite values of other types, and show what remains as its text. Output
 * functions are safe, since only a superuser can choose one.
 */
#include "postgres.h"

#include "access/htup_details.h"
#include "access/transam.h"
#include "miscadmin.h"
#include "nodes/makefuncs.h"
#include "utils/array.h"
#include "utils/fmgroids.h"
#include "utils/jsonb.h"
#include "utils/lsyscache.h"
#include "utils/typcache.h"

#include "subtransaction.h"
#include "undo/row_json.h"

/* Part of a row on its way to jsonb. */
typedef struct Conversion
{
	TupleDesc type;
	RowValues row;
	int column;       /* for convert_column */
	JsonbValue *made; /* the result */
} Conversion;

static JsonbValue *value_as_json(Datum value, bool is_null, Oid type);

static JsonbValue *
json_of_string(char *text)
{
	JsonbValue *json = palloc(sizeof(JsonbValue));

	*json = (JsonbValue){.type = jbvString, .val.string = {.len = (int) strlen(text), .val = text}};
	return json;
}

/* pushJsonbValue takes a container in this form on every version. */
static JsonbValue *
json_of_jsonb(Jsonb *jsonb)
{
	JsonbValue *json = palloc(sizeof(JsonbValue));

	if (!JsonbExtractScalar(&jsonb->root, json))
		JsonbToJsonbValue(jsonb, json);
	return json;
}

static JsonbValue *
text_as_json(Datum value, Oid type)
{
	Oid function;
	bool is_varlena;

	getTypeOutputInfo(type, &function, &is_varlena);
	return json_of_string(OidOutputFunctionCall(function, value));
}

/* to_jsonb is polymorphic, and learns its argument's type from the expression that calls it. */
static JsonbValue *
built_in_as_json(Datum value, Oid type)
{
	List *arguments = list_make1(makeNullConst(type, -1, InvalidOid));
	FmgrInfo function;

	fmgr_info(F_TO_JSONB, &function);
	fmgr_info_set_expr((Node *) makeFuncExpr(F_TO_JSONB, JSONBOID, arguments, InvalidOid,
											 InvalidOid, COERCE_EXPLICIT_CALL),
					   &function);
	return json_of_jsonb(DatumGetJsonbP(FunctionCall1(&function, value)));
}

static JsonbValue *
dimension_as_json(ArrayType *array, ArrayIterator elements, int dimension)
{
	JsonbParseState *state = NULL;
	Datum value;
	bool is_null;

	pushJsonbValue(&state, WJB_BEGIN_ARRAY, NULL);
	for (int i = 0; dimension < ARR_NDIM(array) && i < ARR_DIMS(array)[dimension]; i++)
	{
		if (dimension + 1 < ARR_NDIM(array))
			pushJsonbValue(&state, WJB_ELEM, dimension_as_json(array, elements, dimension + 1));
		else if (array_iterate(elements, &value, &is_null))
			pushJsonbValue(&state, WJB_ELEM, value_as_json(value, is_null, ARR_ELEMTYPE(array)));
	}
	return json_of_jsonb(JsonbValueToJsonb(pushJsonbValue(&state, WJB_END_ARRAY, NULL)));
}

static void
convert_column(void *arg)
{
	Conversion *conversion = arg;
	int i = conversion->column;

	conversion->made = value_as_json(conversion->row.values[i], conversion->row.nulls[i],
									 TupleDescAttr(conversion->type, i)->atttypid);
}

/* False if a value has no form in jsonb, as json with \u0000 has none. */
static bool
try_to_convert(SubtransactionWork convert, Conversion *conversion)
{
	ErrorData *error = subtransaction_try(convert, conversion, SUBTRANSACTION_KEEP);

	if (error != NULL && ERRCODE_TO_CATEGORY(error->sqlerrcode) != ERRCODE_DATA_EXCEPTION)
		ReThrowError(error);
	return error == NULL;
}

static void
convert_column_or_text(void *arg)
{
	Conversion *conversion = arg;
	int i = conversion->column;

	if (!try_to_convert(convert_column, conversion))
		conversion->made =
			text_as_json(conversion->row.values[i], TupleDescAttr(conversion->type, i)->atttypid);
}

static JsonbValue *
columns_as_json(TupleDesc type, RowValues row, SubtransactionWork convert)
{
	JsonbParseState *state = NULL;

	pushJsonbValue(&state, WJB_BEGIN_OBJECT, NULL);
	for (int i = 0; i < type->natts; i++)
	{
		Conversion conversion = {type, row, i};

		if (TupleDescAttr(type, i)->attisdropped)
			continue;
		convert(&conversion);
		pushJsonbValue(&state, WJB_KEY, json_of_string(NameStr(TupleDescAttr(type, i)->attname)));
		pushJsonbValue(&state, WJB_VALUE, conversion.made);
	}
	return pushJsonbValue(&state, WJB_END_OBJECT, NULL);
}

static JsonbValue *
composite_as_json(HeapTupleHeader header)
{
	TupleDesc type = lookup_rowtype_tupdesc_copy(HeapTupleHeaderGetTypeId(header),
												 HeapTupleHeaderGetTypMod(header));
	HeapTupleData tuple = {.t_len = HeapTupleHeaderGetDatumLength(header), .t_data = header};
	RowValues row = {palloc(type->natts * sizeof(Datum)), palloc(type->natts * sizeof(bool))};

	heap_deform_tuple(&tuple, type, row.values, row.nulls);
	return json_of_jsonb(JsonbValueToJsonb(columns_as_json(type, row, convert_column)));
}

static JsonbValue *
value_as_json(Datum value, bool is_null, Oid type)
{
	static JsonbValue null = {.type = jbvNull};
	Oid base = getBaseType(type);
	ArrayType *array;

	check_stack_depth();
	CHECK_FOR_INTERRUPTS();
	if (is_null)
		return &null;
	if (base < FirstNormalObjectId)
		return built_in_as_json(value, base);
	if (type_is_rowtype(base))
		return composite_as_json(DatumGetHeapTupleHeader(value));
	if (!type_is_array(base))
		return text_as_json(value, base);
	array = DatumGetArrayTypeP(value);
	return dimension_as_json(array, array_create_iterator(array, 0, NULL), 0);
}

static void
convert_row(void *arg)
{
	Conversion *conversion = arg;

	conversion->made = columns_as_json(conversion->type, conversion->row, convert_column);
}

/* Each try is a subtransaction, so columns are tried one by one only if the whole row fails. */
Datum
row_as_jsonb(TupleDesc type, RowValues row)
{
	Conversion conversion = {type, row};

	if (!try_to_convert(convert_row, &conversion))
		conversion.made = columns_as_json(type, row, convert_column_or_text);
	return JsonbPGetDatum(JsonbValueToJsonb(conversion.made));
}
