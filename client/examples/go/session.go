// A client for one session, to copy into your own program.

package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"

	pb "minimize/gradus/v1"
)

// Vectors cross in chunks of this many values, well under gRPC's limit for a message.
const chunkValues = 32768

// Session is an optimiser on the server. Point is the pending query while Progress says that it runs.
type Session struct {
	Point    []float64
	Progress *pb.Progress

	client  pb.OptimizerServiceClient
	ctx     context.Context
	id, uid string
	steps   pb.OptimizerService_StreamStepsClient
}

// connect follows GRADUS_SERVER, GRADUS_TLS_CA and GRADUS_TOKEN.
func connect() (*Session, error) {
	address := cmp.Or(os.Getenv("GRADUS_SERVER"), "127.0.0.1:50051")
	address, usesTLS := strings.CutPrefix(address, "tls://")
	config := &tls.Config{}
	if path := os.Getenv("GRADUS_TLS_CA"); path != "" {
		pem, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		usesTLS, config.RootCAs = true, x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM(pem)
	}
	transport := insecure.NewCredentials()
	if usesTLS {
		transport = credentials.NewTLS(config)
	}
	ctx := context.Background()
	if token := strings.TrimSpace(os.Getenv("GRADUS_TOKEN")); token != "" {
		if !usesTLS && !regexp.MustCompile(`^(unix|127\.0\.0\.1|localhost|\[::1\]):`).MatchString(address) {
			return nil, fmt.Errorf("the token would go to %s unencrypted; use TLS", address)
		}
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	}
	// Pings notice a server that has frozen or vanished.
	pings := grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 20 * time.Second})
	conn, err := grpc.NewClient(address, grpc.WithTransportCredentials(transport), pings)
	return &Session{client: pb.NewOptimizerServiceClient(conn), ctx: ctx}, err
}

// retry repeats a call for up to a minute, unless the server has refused it. Every call here is
// harmless to repeat. A refusal is read from the trailers, since a proxy may replace its status.
func retry(call func() (trailers metadata.MD, err error)) error {
	cut := []codes.Code{codes.Unavailable, codes.Canceled, codes.Internal, codes.Unknown, codes.ResourceExhausted}
	var deadline time.Time
	for ; ; time.Sleep(100 * time.Millisecond) {
		trailers, err := call()
		if err == nil {
			return nil
		}
		mayPass := slices.Contains(cut, status.Code(err))
		if code, bad := strconv.Atoi(strings.Join(trailers["gradus-code"], "")); bad == nil {
			err = status.Error(codes.Code(code), strings.Join(trailers["gradus-message-bin"], ""))
			mayPass = codes.Code(code) == codes.Unavailable
		}
		if deadline.IsZero() {
			deadline = time.Now().Add(time.Minute)
		}
		if !mayPass || time.Now().After(deadline) {
			return err
		}
	}
}

// sendChunks stops at an error, whose cause the stream gives when it is next read.
func sendChunks(values []float64, send func(chunk *pb.Vector, isFirst bool) error) {
	for begin := 0; begin == 0 || begin < len(values); begin += chunkValues {
		end := min(begin+chunkValues, len(values))
		if send(&pb.Vector{Values: values[begin:end], More: end < len(values)}, begin == 0) != nil {
			return
		}
	}
}

// Create starts a session. With an id, it carries on with the one that the same call has made.
func Create(spec *pb.SessionSpec, start []float64, id string) (*Session, error) {
	s, err := connect()
	if err != nil {
		return nil, err
	}
	requestID := rand.Text()
	err = retry(func() (metadata.MD, error) {
		call, err := s.client.StreamCreateSession(s.ctx)
		if err != nil {
			return nil, err
		}
		sendChunks(start, func(chunk *pb.Vector, isFirst bool) error {
			request := &pb.CreateSessionRequest{InitialPoint: chunk, More: &chunk.More}
			if isFirst {
				request.Spec, request.SessionId, request.Resume, request.RequestId = spec, id, id != "", requestID
			}
			return call.Send(request)
		})
		reply, err := call.CloseAndRecv()
		s.id, s.uid = reply.GetSession().GetId(), reply.GetSession().GetUid()
		return call.Trailer(), err
	})
	if err != nil {
		return nil, err
	}
	s.ctx = metadata.AppendToOutgoingContext(s.ctx, "gradus-session", s.id) // Proxies route by this.
	s.Point, s.Progress, err = s.read(pb.PointKind_POINT_KIND_NEXT)
	return s, err
}

func (s *Session) read(kind pb.PointKind) (values []float64, progress *pb.Progress, err error) {
	err = retry(func() (metadata.MD, error) {
		values, progress = nil, nil
		call, err := s.client.ReadPoint(s.ctx, &pb.ReadPointRequest{SessionId: s.id, SessionUid: s.uid, Kind: kind})
		if err != nil {
			return nil, err
		}
		for {
			reply, err := call.Recv()
			if err == io.EOF {
				return nil, nil
			} else if err != nil {
				return call.Trailer(), err
			}
			values, progress = append(values, reply.GetPoint().GetValues()...), cmp.Or(progress, reply.Progress)
		}
	})
	return values, progress, err
}

// Tell answers the pending query. If the stream breaks, the same step goes on a new one, and the
// server applies it once.
func (s *Session) Tell(value float64, gradient []float64) error {
	return retry(func() (_ metadata.MD, err error) {
		call := s.steps
		if s.steps = nil; call == nil {
			if call, err = s.client.StreamSteps(s.ctx); err != nil {
				return nil, err
			}
		}
		sendChunks(gradient, func(chunk *pb.Vector, isFirst bool) error {
			request := &pb.StepRequest{Gradient: chunk}
			if isFirst {
				request.SessionId, request.SessionUid, request.Step, request.Value = s.id, s.uid, s.Progress.Steps+1, &value
			}
			return call.Send(request)
		})
		var point []float64
		var progress *pb.Progress
		for more := true; more; {
			reply, err := call.Recv()
			if err != nil {
				return call.Trailer(), err
			}
			chunk := reply.GetNext().GetPoint()
			point, progress, more = append(point, chunk.GetValues()...), cmp.Or(progress, reply.Progress), chunk.GetMore()
		}
		s.Point, s.Progress, s.steps = point, progress, call
		return nil, nil
	})
}

// Solution gives the answer so far.
func (s *Session) Solution() ([]float64, error) {
	values, _, err := s.read(pb.PointKind_POINT_KIND_SOLUTION)
	return values, err
}

// Delete removes the session for good.
func (s *Session) Delete() error {
	err := retry(func() (trailers metadata.MD, err error) {
		request := &pb.DeleteSessionRequest{SessionId: s.id, SessionUid: s.uid}
		_, err = s.client.DeleteSession(s.ctx, request, grpc.Trailer(&trailers))
		return trailers, err
	})
	if status.Code(err) == codes.NotFound { // An attempt whose reply was lost has deleted it.
		return nil
	}
	return err
}
