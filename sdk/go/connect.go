package main

import (
	"context"
	"encoding/base64"
	"os"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"
)

// connect reads the variables that `grebe sql` reads. The context carries the credentials.
func connect(ctx context.Context) (context.Context, *grpc.ClientConn, error) {
	server := os.Getenv("GREBE_SERVER")
	if server == "" {
		server = "grpc://127.0.0.1:50051"
	}
	transport := insecure.NewCredentials()
	address, isTLS := strings.CutPrefix(server, "grpc+tls://")
	if ca := os.Getenv("GREBE_TLS_CA"); ca != "" {
		var err error
		if transport, err = credentials.NewClientTLSFromFile(ca, ""); err != nil {
			return nil, nil, err
		}
	} else if isTLS {
		transport = credentials.NewTLS(nil)
	}
	if token := os.Getenv("GREBE_TOKEN"); token != "" {
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Bearer "+token)
	} else if user := os.Getenv("GREBE_USER"); user != "" {
		pair := base64.StdEncoding.EncodeToString([]byte(user + ":" + os.Getenv("GREBE_PASSWORD")))
		ctx = metadata.AppendToOutgoingContext(ctx, "authorization", "Basic "+pair)
	}
	address = strings.TrimPrefix(address, "grpc://")
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(transport))
	return ctx, connection, err
}
