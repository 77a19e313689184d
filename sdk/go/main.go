// A tour of Grebe's gRPC API: it creates the table that its argument names, writes to it as a
// producer, queries it in four ways, and follows its changes.
package main

//go:generate ./generate.sh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/status"

	pb "grebe/grebev1"
)

type tour struct {
	ctx        context.Context
	connection *grpc.ClientConn
	table      *pb.TableName
}

func main() {
	log.SetFlags(0)
	if len(os.Args) != 2 {
		log.Fatal("usage: go run . TABLE")
	}
	name := os.Args[1]
	ctx, connection, err := connect(context.Background())
	check(err)
	defer connection.Close()
	t := tour{ctx, connection, &pb.TableName{Table: name}}
	check(t.create())

	upsert, remove := pb.WriteRequest_OPERATION_UPSERT, pb.WriteRequest_OPERATION_DELETE
	second := t.request(2, upsert, `[{"id": 1, "city": "Busan"}, {"id": 3, "city": "Oslo"}]`)
	answers, err := t.write(
		t.request(1, upsert, `[{"id": 1, "city": "Seoul"}, {"id": 2, "city": "Lima"}]`),
		second,
		second,
		t.request(3, remove, `[{"id": 2}]`),
	)
	check(err)
	for _, answer := range answers {
		fmt.Printf("write %d: duplicate %t\n", answer.Sequence, answer.Duplicate)
	}
	producer := &pb.GetProducerRequest{Table: t.table, ProducerId: "tour"}
	state, err := pb.NewWriteServiceClient(connection).GetProducer(ctx, producer)
	check(err)
	fmt.Println("last sequence:", state.LastSequence)

	first := answers[0].Instant
	for _, query := range [][2]string{
		{"snapshot", name},
		{"read-optimized", fmt.Sprintf("hudi_query('%s', 'read_optimized')", name)},
		{"time travel", fmt.Sprintf("%s TIMESTAMP AS OF '%s'", name, answers[1].Instant.RequestedTime)},
		{"incremental", fmt.Sprintf("hudi_table_changes('%s', 'latest_state', '%s')", name, first.CompletionTime)},
	} {
		cities, err := t.query("SELECT city FROM " + query[1] + " ORDER BY id")
		check(err)
		fmt.Printf("%s: %s\n", query[0], strings.Join(cities, " "))
	}
	t.printChanges()

	fmt.Println("create again:", status.Code(t.create()))
	_, err = t.query("SELECT * FROM no_such_table")
	fmt.Println("missing table:", status.Code(err))
	_, err = t.write(t.request(4, upsert, `[{"id": null, "city": "Nowhere"}]`))
	fmt.Println("null key:", status.Code(err))
}

func (t tour) create() error {
	_, err := pb.NewTableServiceClient(t.connection).CreateTable(t.ctx, &pb.CreateTableRequest{
		Table:          t.table,
		SchemaArrowIpc: encode(),
		Properties:     map[string]string{"type": "mor", "primaryKey": "id"},
	})
	return err
}

func (t tour) request(sequence int64, operation pb.WriteRequest_Operation, rows string) *pb.WriteRequest {
	return &pb.WriteRequest{
		Table:      t.table,
		Operation:  operation,
		ArrowIpc:   encode(rows),
		ProducerId: "tour",
		Sequence:   sequence,
	}
}

// write sends the requests on one stream. It waits for each answer, or they could share a commit.
func (t tour) write(requests ...*pb.WriteRequest) ([]*pb.WriteResponse, error) {
	stream, err := pb.NewWriteServiceClient(t.connection).Write(t.ctx)
	if err != nil {
		return nil, err
	}
	defer stream.CloseSend()
	var answers []*pb.WriteResponse
	for _, request := range requests {
		// Recv reports why a send failed.
		_ = stream.Send(request)
		answer, err := stream.Recv()
		if err != nil {
			return answers, err
		}
		answers = append(answers, answer)
	}
	return answers, nil
}

func (t tour) query(sql string) (values []string, err error) {
	stream, err := pb.NewSqlServiceClient(t.connection).Execute(t.ctx, &pb.ExecuteRequest{Sql: sql})
	if err != nil {
		return nil, err
	}
	replies, err := receiveAll(stream.Recv)
	for _, reply := range replies {
		values = append(values, firstColumn(reply.Rows.ArrowIpc)...)
	}
	return values, err
}

// printChanges prints the operations of each commit, up to the present.
func (t tour) printChanges() {
	ctx, cancel := context.WithCancel(t.ctx)
	defer cancel()
	stream, err := pb.NewSubscribeServiceClient(t.connection).Subscribe(ctx, &pb.SubscribeRequest{
		Table: t.table,
		Start: &pb.SubscribeRequest_AfterTime{AfterTime: "earliest"},
	})
	check(err)
	var operations []string
	for {
		message, err := stream.Recv()
		check(err)
		operations = append(operations, firstColumn(message.Changes.ArrowIpc)...)
		if message.EndOfCommit {
			slices.Sort(operations)
			fmt.Println("changes:", strings.Join(operations, " "))
			operations = nil
		}
		if message.CaughtUp {
			return
		}
	}
}

func receiveAll[T any](receive func() (T, error)) (all []T, err error) {
	for {
		message, err := receive()
		if errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return all, err
		}
		all = append(all, message)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
