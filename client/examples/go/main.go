// Minimises Rosenbrock's function with L-BFGS, on the server at GRADUS_SERVER.
//
// The arguments are the number of parameters, which is even, and an id by which a rerun carries on.
// It prints the first and the last entry of the solution, and fails unless that has converged.
package main

//go:generate sh -c "protoc -I ../../../proto --plugin=protoc-gen-go=`go tool -n protoc-gen-go` --plugin=protoc-gen-go-grpc=`go tool -n protoc-gen-go-grpc` --go_out=. --go-grpc_out=. ../../../proto/gradus/v1/*.proto"

import (
	"fmt"
	"log"
	"os"
	"strconv"

	pb "minimize/gradus/v1"
)

func rosenbrock(x []float64) (value float64, gradient []float64) {
	gradient = make([]float64, len(x))
	for i := 0; i+1 < len(x); i += 2 {
		across, along := x[i+1]-x[i]*x[i], 1-x[i]
		value += 100*across*across + along*along
		gradient[i], gradient[i+1] = -400*x[i]*across-2*along, 200*across
	}
	return value, gradient
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func main() {
	size, id := 2, ""
	if len(os.Args) > 1 {
		var err error
		size, err = strconv.Atoi(os.Args[1])
		check(err)
	}
	if len(os.Args) > 2 {
		id = os.Args[2]
	}
	start := make([]float64, size)
	for i := 0; i+1 < size; i += 2 {
		start[i], start[i+1] = -1.2+float64(i)/float64(size), 1
	}

	spec := &pb.SessionSpec{Method: &pb.Method{Kind: &pb.Method_Lbfgs{Lbfgs: &pb.Lbfgs{}}}}
	session, err := Create(spec, start, id)
	check(err)
	for session.Progress.State == pb.SessionState_SESSION_STATE_RUNNING {
		check(session.Tell(rosenbrock(session.Point)))
	}
	solution, err := session.Solution()
	check(err)
	fmt.Println(solution[0], solution[size-1])
	if id == "" {
		check(session.Delete())
	}
	if session.Progress.State != pb.SessionState_SESSION_STATE_CONVERGED {
		log.Fatal(session.Progress.StopReason)
	}
}
