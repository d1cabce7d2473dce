package csidriver

import (
	"cmp"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/protobuf/encoding/protowire"
)

// CSI 1.13 removed VolumeCondition from its Go types, but older kubelets read nothing else. So it is encoded here.
// A driver on an earlier CSI needs none of this, and sets
//
//	VolumeCondition: &csi.VolumeCondition{Abnormal: usage.Cause != "", Message: usage.Cause}

const volumeConditionCapability csi.NodeServiceCapability_RPC_Type = 4

func setVolumeCondition(response *csi.NodeGetVolumeStatsResponse, abnormal bool, message string) {
	const conditionField, abnormalField, messageField = 2, 1, 2
	condition := protowire.AppendVarint(protowire.AppendTag(nil, abnormalField, protowire.VarintType), protowire.EncodeBool(abnormal))
	// CSI requires a message for a normal volume too.
	condition = protowire.AppendString(protowire.AppendTag(condition, messageField, protowire.BytesType), cmp.Or(message, "no fault found"))
	response.ProtoReflect().SetUnknown(protowire.AppendBytes(protowire.AppendTag(nil, conditionField, protowire.BytesType), condition))
}
