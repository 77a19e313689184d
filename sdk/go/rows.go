package main

import (
	"bytes"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"
	"github.com/apache/arrow-go/v18/arrow/memory"
)

var schema = arrow.NewSchema([]arrow.Field{
	{Name: "id", Type: arrow.PrimitiveTypes.Int64, Nullable: true},
	{Name: "city", Type: arrow.BinaryTypes.String, Nullable: true},
}, nil)

// encode gives an Arrow IPC stream with a batch for each JSON array of rows.
func encode(batches ...string) []byte {
	var stream bytes.Buffer
	writer := ipc.NewWriter(&stream, ipc.WithSchema(schema))
	for _, rows := range batches {
		batch, _, err := array.RecordFromJSON(memory.DefaultAllocator, schema, strings.NewReader(rows))
		check(err)
		check(writer.Write(batch))
		batch.Release()
	}
	check(writer.Close())
	return stream.Bytes()
}

// firstColumn gives those values of an Arrow IPC stream as text.
func firstColumn(stream []byte) (values []string) {
	reader, err := ipc.NewReader(bytes.NewReader(stream))
	check(err)
	defer reader.Release()
	for reader.Next() {
		column := reader.RecordBatch().Column(0)
		for row := range column.Len() {
			values = append(values, strings.Clone(column.ValueStr(row)))
		}
	}
	check(reader.Err())
	return values
}
