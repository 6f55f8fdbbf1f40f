// Minimises Rosenbrock's function with L-BFGS, on the server at GRADUS_SERVER.
package main

//go:generate sh -c "protoc -I ../../../proto --plugin=protoc-gen-go=`go tool -n protoc-gen-go` --plugin=protoc-gen-go-grpc=`go tool -n protoc-gen-go-grpc` --go_out=. --go-grpc_out=. ../../../proto/gradus/v1/*.proto"

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"os"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

	pb "minimize/gradus/v1"
)

func rosenbrock(x []float64) (float64, []float64) {
	across, along := x[1]-x[0]*x[0], 1-x[0]
	return 100*across*across + along*along, []float64{-400*x[0]*across - 2*along, 200 * across}
}

// retry repeats a call while the connection is at fault. Every call here is harmless to repeat.
func retry[T any](call func() (T, error)) T {
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		result, err := call()
		if err == nil {
			return result
		}
		code := status.Code(err)
		cut := code == codes.Unavailable || code == codes.Canceled || code == codes.Internal || code == codes.Unknown
		if !cut || time.Now().After(deadline) {
			log.Fatal(err)
		}
	}
}

func main() {
	address := cmp.Or(os.Getenv("GRADUS_SERVER"), "127.0.0.1:50051")
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		log.Fatal(err)
	}
	client, ctx := pb.NewOptimizerServiceClient(conn), context.Background()

	create := &pb.CreateSessionRequest{
		Spec:         &pb.SessionSpec{Method: &pb.Method{Kind: &pb.Method_Lbfgs{Lbfgs: &pb.Lbfgs{}}}},
		InitialPoint: &pb.Vector{Values: []float64{-1.2, 1}},
		RequestId:    rand.Text(),
	}
	created := retry(func() (*pb.CreateSessionResponse, error) { return client.CreateSession(ctx, create) })
	id := created.Session.Id

	var stream pb.OptimizerService_StreamStepsClient
	for query := created.Next; query != nil; {
		value, gradient := rosenbrock(query.Point.Values)
		step := &pb.StepRequest{SessionId: id, Step: query.Step, Value: &value, Gradient: &pb.Vector{Values: gradient}}
		// If the stream breaks, send the same step on a new one: the server applies it once.
		query = retry(func() (reply *pb.StepResponse, err error) {
			if stream == nil {
				if stream, err = client.StreamSteps(ctx); err != nil {
					return nil, err
				}
			}
			if err = stream.Send(step); err == nil || err == io.EOF { // After EOF, Recv has the cause.
				reply, err = stream.Recv()
			}
			if err != nil {
				stream = nil
			}
			return reply, err
		}).Next
	}

	solution := retry(func() (*pb.ReadPointResponse, error) {
		chunks, err := client.ReadPoint(ctx, &pb.ReadPointRequest{SessionId: id})
		if err != nil {
			return nil, err
		}
		return chunks.Recv()
	}).Point.Values
	fmt.Println(solution[0], solution[1])
	if _, err := client.DeleteSession(ctx, &pb.DeleteSessionRequest{SessionId: id}); err != nil {
		log.Printf("session %s may be left on the server: %v", id, err)
	}
}
