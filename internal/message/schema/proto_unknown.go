package schema

import (
	"cmp"
	"fmt"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protopath"
	"google.golang.org/protobuf/reflect/protorange"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/reflect/protoregistry"
)

// eachValue visits all that m holds. It leaves an Any as the bytes that it is.
func eachValue(m protoreflect.Message, visit func(protopath.Values) error) error {
	return protorange.Options{Resolver: (*protoregistry.Types)(nil)}.Range(m, visit, nil)
}

// checkKnownFields returns an error if m holds a field that its type does not describe.
func checkKnownFields(m protoreflect.Message) error {
	return eachValue(m, func(path protopath.Values) error {
		last := path.Index(-1)
		if last.Step.Kind() != protopath.UnknownAccessStep {
			return nil
		}
		number, _, _ := protowire.ConsumeTag(last.Value.Bytes())
		return fmt.Errorf("it has the field number %d, which the schema's %s lacks", number, path.Index(-2).Value.Message().Descriptor().Name())
	})
}

// HasUnknownFields reports whether m, or a message in it, has a field that its type does not describe.
func HasUnknownFields(m proto.Message) bool { return checkKnownFields(m.ProtoReflect()) != nil }

// UnmarshalProtoJSON skips the fields that m lacks, as a later revision may
// have more. It still refuses an unknown enum name, which the library would
// then read as the enum's zero.
func UnmarshalProtoJSON(data []byte, m proto.Message) error {
	if protojson.Unmarshal(data, m) == nil {
		return nil
	}
	if err := (protojson.UnmarshalOptions{DiscardUnknown: true}).Unmarshal(data, m); err != nil {
		return err
	}
	v, err := parseJSON(data)
	if err != nil {
		return err
	}
	return checkEnumNames(m.ProtoReflect().Descriptor(), &v)
}

func checkEnumNames(d protoreflect.MessageDescriptor, object *jsonValue) error {
	for i := 0; i < len(object.items) && !isWellKnown(d); i++ {
		member := &object.items[i]
		if f := cmp.Or(d.Fields().ByJSONName(member.name), d.Fields().ByTextName(member.name)); f != nil {
			if err := checkEnumsOfField(f, member); err != nil {
				return inField(string(f.Name()), err)
			}
		}
	}
	return nil
}

func checkEnumsOfField(f protoreflect.FieldDescriptor, member *jsonValue) (err error) {
	values := []jsonValue{*member}
	if f.IsList() || f.IsMap() {
		values = member.items
	}
	if f.IsMap() {
		f = f.MapValue()
	}
	for i := 0; i < len(values) && err == nil; i++ {
		switch v := &values[i]; {
		case f.Message() != nil:
			err = checkEnumNames(f.Message(), v)
		case f.Enum() != nil && v.kind == '"' && f.Enum().Values().ByName(protoreflect.Name(v.text)) == nil:
			err = fmt.Errorf("%s is no %s that this program knows: generate its code from the newest revision", v.describe(), f.Enum().Name())
		}
	}
	return err
}

// isWellKnown is true of the types, such as Timestamp, that have a JSON form of their own.
func isWellKnown(d protoreflect.MessageDescriptor) bool {
	return d.FullName().Parent() == "google.protobuf"
}
