package validator

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/bufbuild/protocompile"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/dynamicpb"
)

func compileProtobuf(definition string) (Validator, error) {
	const fileName = "definition"
	compiler := protocompile.Compiler{Resolver: protocompile.ResolverFunc(func(path string) (protocompile.SearchResult, error) {
		if path != fileName {
			return protocompile.SearchResult{}, errors.New("a definition may have no imports")
		}
		return protocompile.SearchResult{Source: strings.NewReader(definition)}, nil
	})}
	files, err := compiler.Compile(context.Background(), fileName)
	if err != nil {
		return Validator{}, err
	}
	messages := files[0].Messages()
	if messages.Len() != 1 {
		return Validator{}, fmt.Errorf("the definition has %d top-level messages; it must have one, with any others nested in it", messages.Len())
	}
	return Validator{
		binary: func(payload []byte) error { return proto.Unmarshal(payload, dynamicpb.NewMessage(messages.Get(0))) },
		json:   func(payload []byte) error { return protojson.Unmarshal(payload, dynamicpb.NewMessage(messages.Get(0))) },
	}, nil
}
